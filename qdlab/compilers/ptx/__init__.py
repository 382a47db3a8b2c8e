"""PTX that another compiler made. It has one step of its own, and `ptxas` adds the next."""

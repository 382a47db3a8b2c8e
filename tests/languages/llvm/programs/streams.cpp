#include <iostream>
#include <string>

__attribute__((noinline)) const char *name(int n) {
  switch (n) {
    case 0: return "none";
    case 1: return "one";
    case 2: return "two";
    case 3: return "a good many more than two";
    default: return "?";
  }
}

int main() {
  for (int n = 0; n < 5; n++) std::cout << std::string(name(n)) << ' ' << n * 1234 << std::endl;
}

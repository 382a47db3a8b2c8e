int printf(const char *, ...);
void *malloc(unsigned long);
void free(void *);

typedef struct { double weight; long count; int tags[4]; } Bin;
static const char *const names[] = {"low", "middle", "high"};

static int classify(int value) {
    switch (value % 5) {
    case 0: return 0;
    case 1: case 2: return 1;
    default: return 2;
    }
}

static Bin heavier(Bin bin, double by) { bin.weight += by; bin.count++; return bin; }
static int twice(int value) { return 2 * value; }
static unsigned gcd(unsigned a, unsigned b) { return b ? gcd(b, a % b) : a; }

void saxpy(int n, float a, const float *restrict x, float *restrict y) {
    for (int i = 0; i < n; i++) y[i] = a * x[i] + y[i];
}

int main(void) {
    Bin *bins = malloc(3 * sizeof(Bin));
    int (*change)(int) = twice;
    for (int i = 0; i < 3; i++) bins[i] = (Bin){0};
    for (int i = 0; i < 40; i++) bins[classify(i)] = heavier(bins[classify(i)], change(i) / 8.0);
    for (int i = 0; i < 3; i++) printf("%-7s%3ld %.2f\n", names[i], bins[i].count, bins[i].weight);
    free(bins);
    return gcd(84, 36) - 12;
}

#include <stdint.h>
#include <stdio.h>

#define N 77
#define KEEP __attribute__((noinline))

KEEP void clip(int *restrict out, const int *restrict in, int n) {
  for (int i = 0; i < n; i++)
    if (in[i] > 3) out[i] = in[i] * 2;
}

KEEP int look_up(const int *restrict table, const int *restrict at, int n) {
  int sum = 0;
  for (int i = 0; i < n; i++) sum += table[at[i]];
  return sum;
}

KEEP void spread(int *restrict out, const int *restrict at, int n) {
  for (int i = 0; i < n; i++) out[at[i]] = i;
}

KEEP void saturate(uint8_t *a, const uint8_t *b, int n) {
  for (int i = 0; i < n; i++) a[i] = a[i] + b[i] > 255 ? 255 : a[i] + b[i];
}

KEEP uint32_t rotate(const uint32_t *a, int n) {
  uint32_t all = 0;
  for (int i = n - 1; i >= 0; i--) all ^= a[i] << 5 | a[i] >> 27;
  return all;
}

KEEP int pairs(const int *a, int n) {
  int most = -1000;
  for (int i = 0; i < n / 2; i++) {
    int order = (a[2 * i] > a[2 * i + 1]) - (a[2 * i] < a[2 * i + 1]);
    most = order * i > most ? order * i : most;
  }
  return most;
}

int main(void) {
  int in[N], at[N], out[N] = {0};
  uint8_t a[N], b[N];
  for (int i = 0; i < N; i++) in[i] = i * 37 % 11, at[i] = i * 5 % N, a[i] = i * 7, b[i] = i * 3;
  clip(out, in, N);
  printf("%d\n", look_up(out, at, N));
  spread(out, at, N);
  saturate(a, b, N);
  printf("%u %d %d %d\n", rotate((uint32_t *)out, N), pairs(in, N), a[30], a[N - 1]);
  return 0;
}

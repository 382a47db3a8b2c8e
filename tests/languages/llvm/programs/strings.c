#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int sign(int x) { return (x > 0) - (x < 0); }

struct flags { unsigned low : 3, high : 9; char tag; double weight; };

static struct flags make(int x) {
  struct flags f;
  f.low = x;
  f.high = x * 5;
  f.weight = x / 4.0;
  return f;
}

int main(void) {
  char line[64], part[16];
  strcpy(line, "one,two");
  strcat(line, ";three");
  strncat(line, "-fourfive", 5);
  strncpy(part, line + 4, sizeof part);
  printf("%s %s %zu %zu\n", line, part, strlen(line), strnlen(line, 5));
  printf("%s %s %s %s\n", strchr(line, ','), strrchr(line, 'o'), strstr(line, "thr"), strpbrk(line, ";-"));
  printf("%d %d %d\n", strchr(line, 'z') == NULL, strstr(line, "six") == NULL, strpbrk(line, "xyz") == NULL);
  printf("%zu %zu %s\n", strspn(line, "eno"), strcspn(line, ";"), (char *)memchr(line, 'w', 9));
  printf("%d %d %d %d\n", sign(strcmp(line, part)), strncmp(line, "one!", 3), sign(memcmp(part, "twp", 3)), !memcmp(line, "one", 3));
  char *copy = strdup(line);
  memmove(copy + 1, copy, 6);
  memset(copy, '*', 2);
  puts(copy);
  free(copy);
  int wanted = snprintf(part, 6, "%d-%s", 1234, "five");
  sprintf(line, "%s|%c|%5.2f", part, 'x', 2.5);
  fprintf(stdout, "%d %s\n", wanted, line);
  fputs("end", stdout);
  fwrite("!?\n", 1, 3, stdout);
  struct flags f = make(wanted);
  printf("%u %u %g\n", f.low, f.high, f.weight);
  return 0;
}

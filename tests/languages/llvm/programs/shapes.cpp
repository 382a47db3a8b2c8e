#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace shapes {
struct Shape {
  virtual ~Shape() = default;
  virtual int area() const = 0;
};
struct Square : Shape {
  int side;
  explicit Square(int side) : side(side) {}
  int area() const override { return side * side; }
};
struct Strip : Shape {
  int *cells = new int[3]{1, 2, 3};
  ~Strip() override { delete[] cells; }
  int area() const override { return cells[0] + cells[2]; }
};

int total(int count) {
  if (count > 40) throw std::length_error("too many");
  std::vector<std::unique_ptr<Shape>> all;
  for (int i = 0; i < count; i++) {
    if (i % 3) all.push_back(std::make_unique<Square>(i));
    else all.push_back(std::make_unique<Strip>());
  }
  static int calls = count;
  int sum = calls;
  for (auto &each : all) sum += each->area();
  return sum;
}

int twice(int x) { return 2 * x; }
double twice(double x) { return 2 * x; }
}  // namespace shapes

int main() {
  try {
    std::printf("%d %d\n", shapes::total(7), std::max(shapes::twice(4), 3));
  } catch (const std::exception &error) {
    std::puts(error.what());
  }
}

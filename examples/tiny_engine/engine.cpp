// An engine of three layers on qfuse's kernels alone. It tells horizontal stripes from vertical ones.
#include <qfuse/kernels.h>

#include <iostream>
#include <thread>
#include <vector>

namespace {

namespace compute = qfuse::compute;

constexpr std::int64_t kSide = 256;

/// Stands in for an engine's pool, which would keep its threads.
void run_on_threads(int tasks, const std::function<void(int)>& task) {
  std::vector<std::jthread> threads;
  for (int index = 1; index < tasks; ++index) threads.emplace_back(task, index);
  task(0);
}

class Engine {
 public:
  std::array<float, 2> run(std::span<const float> image) {
    compute::quantize(context_, image, {pixels_, kPixel});
    compute::convolve(context_, {pixels_, kPixel}, kImage, edge_filter_, {}, {edges_, kEdge});
    const compute::Window whole{.kernel = {edge_shape_.height, edge_shape_.width}};
    compute::average_pool(context_, {edges_, kEdge}, edge_shape_, whole, {means_, kEdge});
    std::array<float, 2> scores{};
    compute::gemm(context_, {means_, kEdge}, classifier_, {}, scores);
    return scores;
  }

 private:
  static constexpr compute::ImageShape kImage{.height = kSide, .width = kSide};
  static constexpr compute::Window kWindow{.kernel = {2, 2}};
  // With a zero point of 0, rounding the edges is also a Relu.
  static constexpr compute::Quantization kPixel{1.0F / 255, 0}, kEdge{2.0F / 255, 0};
  static constexpr std::int8_t kEdgeWeights[] = {64, 64, -64, -64, 64, -64, 64, -64};
  static constexpr std::int8_t kClassWeights[] = {64, -64, -64, 64};
  static constexpr float kWeightScale[] = {1.0F / 64};

  compute::Context context_{{.threads = 2, .pool = run_on_threads}};
  compute::Weights edge_filter_{context_, kEdgeWeights, 2, kWeightScale, kWindow};
  compute::Weights classifier_{context_, kClassWeights, 2, kWeightScale};
  compute::ImageShape edge_shape_ = compute::output_shape(kImage, kWindow, 2);
  std::vector<std::uint8_t> pixels_ = std::vector<std::uint8_t>(kSide * kSide);
  std::vector<std::uint8_t> edges_ = std::vector<std::uint8_t>(edge_shape_.height * edge_shape_.width * 2);
  std::array<std::uint8_t, 2> means_{};
};

}  // namespace

int main() {
  Engine engine;
  for (const std::int64_t period : {kSide, std::int64_t{1}}) {
    std::vector<float> image(kSide * kSide);
    for (std::int64_t i = 0; i < std::ssize(image); ++i) image[i] = static_cast<float>(i / period % 2);
    const auto [horizontal, vertical] = engine.run(image);
    std::cout << (horizontal > vertical ? "horizontal" : "vertical") << '\n';
  }
}

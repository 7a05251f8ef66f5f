#include "runtime/ops/chain.h"

#include <array>
#include <cstring>

#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

constexpr char kLinkKinds[] = "qfuse.links", kLinkTerms[] = "qfuse.terms";

using LinkArray = std::array<Link, kMostLinks + 1>;

ElementType result_type(std::span<const Link> links) {
  if (links.empty() || !rounds(links.back())) return ElementType::float32;
  return links.back().kind == Link::Kind::to_int8 ? ElementType::int8 : ElementType::uint8;
}

void bind(Link& link, const Tensor& operand) {
  link.operand = operand.bytes();
  link.form = operand.type() == ElementType::int8 ? Link::Form::int8 : Link::Form::uint8;
  if (is_8_bit(operand.type()) && link.a != 0) return;
  operand.values<float>();  // checks the type
  link.form = Link::Form::floats;
}

/// An axis of the result, with the step that each link's operand takes along it.
struct ChainAxis {
  std::int64_t length = 1;
  std::array<std::int64_t, kMostLinks + 1> steps{};
};

/// Innermost first, and merged wherever all operands allow it. `operands` has an entry for each link.
std::vector<ChainAxis> axes_of(const Shape& shape, std::span<const Tensor* const> operands) {
  std::vector<ChainAxis> axes;
  axes.reserve(shape.size() + 2);
  std::array<std::int64_t, kMostLinks + 1> sizes;
  sizes.fill(1);
  for (std::int64_t back = 1; back <= std::ssize(shape); ++back) {
    ChainAxis outer{.length = shape.end()[-back]};
    if (outer.length == 1) continue;
    bool continues = !axes.empty();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i]) continue;
      const bool varies = back <= std::ssize(operands[i]->shape()) && operands[i]->shape().end()[-back] != 1;
      if (varies) outer.steps[i] = std::exchange(sizes[i], sizes[i] * outer.length);
      continues = continues && outer.steps[i] == axes.back().steps[i] * axes.back().length;
    }
    continues ? void(axes.back().length *= outer.length) : axes.push_back(outer);
  }
  if (axes.empty()) axes.push_back({.steps = sizes});
  return axes;
}

/// One pass over a result of that shape. `operands` has an entry for each link.
Tensor run_pass(Call& call, std::span<Link> links, std::span<const Tensor*> operands, Shape shape) {
  Tensor result = call.temporary(result_type(links), std::move(shape));
  if (result.size() == 0) return result;
  std::list<Tensor> widened;
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (!operands[i]) continue;
    bind(links[i], *operands[i]);
    if (links[i].form == Link::Form::floats || operands[i]->size() == result.size()) continue;
    const Link load{Link::Kind::load, links[i].a, links[i].b};
    operands[i] = &widened.emplace_back(run_links(call, {&load, 1}, {&operands[i], 1}));
    bind(links[i], *operands[i]);
  }

  std::vector<ChainAxis> axes = axes_of(result.shape(), operands);
  const std::int64_t count = count_of(result);
  if (axes.size() == 1) {  // cut into rows, of which the last may be short
    axes.push_back({.length = divide_up(count, kernels::kSumsStride), .steps = axes[0].steps});
    for (std::int64_t& step : axes[1].steps) step *= kernels::kSumsStride;
    axes[0].length = kernels::kSumsStride;
  }
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (axes[0].steps[i] == 0) links[i].form = Link::Form::column;
    links[i].row_stride = axes[1].steps[i];
  }
  // The micro-kernel goes down a panel of columns before it takes the next, so wide rows come few at a time.
  const std::int64_t columns = axes[0].length, rows = axes[1].length;
  const std::int64_t together = columns > 256 ? 2 : round_up(4096 / columns, 8), chunks = divide_up(rows, together);
  const std::int64_t planes = divide_up(count, rows * columns), element_size = rounds(links.back()) ? 1 : 4;
  const std::int64_t cost = together * divide_up(columns, 16) * (2 * std::ssize(links) + 2);
  call.kernels().parallel_for(planes * chunks, cost, [&](std::int64_t begin, std::int64_t end) {
    LinkArray placed;
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t plane = task / chunks, first = task % chunks * together;
      if (task == begin || first == 0) {
        std::ranges::copy(links, placed.begin());
        for (std::int64_t axis = 2, rest = plane; axis < std::ssize(axes); rest /= axes[axis++].length) {
          for (std::size_t i = 0; i < links.size(); ++i) {
            if (!operands[i]) continue;
            const std::int64_t size = is_8_bit(operands[i]->type()) ? 1 : 4;
            placed[i].operand += rest % axes[axis].length * axes[axis].steps[i] * size;
          }
        }
      }
      const std::int64_t size = std::min(std::min(together, rows - first) * columns, count - first * columns);
      kernels::ChainBlock block{placed.data(),
                                static_cast<int>(links.size()),
                                first,
                                0,
                                size / columns,
                                columns,
                                result.bytes() + plane * rows * columns * element_size,
                                columns};
      call.kernels().vectors().run_chain(block);
      if (size % columns == 0) continue;
      block.first_row += std::exchange(block.rows, 1);
      block.columns = size % columns;
      call.kernels().vectors().run_chain(block);
    }
  });
  return result;
}

/// Binds an operand that follows a product's rows, its columns, both or neither. False for any other.
bool bind_to_product(Link& link, const Tensor& operand, const Shape& shape) {
  bind(link, operand);
  link.row_stride = shape.back();
  if (operand.shape() == shape) return true;
  if (link.form != Link::Form::floats || operand.rank() > shape.size()) return false;
  link.row_stride = 0;
  if (operand.size() != 1 && count_of(operand) == shape.back() && operand.shape().back() == shape.back()) return true;
  link.form = Link::Form::column;
  if (operand.size() == 1) return true;
  link.row_stride = 1;
  return operand.rank() == shape.size() && operand.shape().back() == 1 &&
         std::equal(shape.begin(), shape.end() - 1, operand.shape().begin());
}

/// Makes a bound link take `fold` rows as one. False if it has one value for each row.
bool fold_rows(Link& link, std::int64_t columns, std::int64_t fold, std::span<float> room) {
  if (link.form == Link::Form::column) return link.row_stride == 0;
  link.row_stride *= fold;
  if (link.row_stride != 0) return true;
  for (std::int64_t copy = 0; copy < fold; ++copy)
    std::memcpy(&room[copy * columns], link.operand, columns * sizeof(float));
  link.operand = std::as_bytes(room).data();
  return true;
}

std::vector<Link> read_links(Setup& setup) {
  setup.ignore(kLinkKinds);
  setup.ignore(kLinkTerms);
  return links_of(setup.node());
}

Operator chain(Setup& setup) {
  return [links = read_links(setup)](Call& call) { call.set_output(run_links(call, links, call.inputs())); };
}

constexpr OpEntry kChainOps[] = {{"Chain", chain, kPrivate}};

}  // namespace

void attach_chain(ir::NodeSpec& node, std::span<const Link> links, const ir::Values& operands) {
  Shape kinds;
  std::vector<float> terms;
  for (const Link& link : links) {
    kinds.push_back(static_cast<std::int64_t>(link.kind));
    terms.insert(terms.end(), {link.a, link.b});
  }
  node.attributes[kLinkKinds] = kinds;
  node.attributes[kLinkTerms] = terms;
  node.inputs.insert(node.inputs.end(), operands.begin(), operands.end());
}

std::vector<Link> links_of(const ir::Node& node) {
  const Shape kinds = node.attribute(kLinkKinds, Shape{});
  const auto terms = node.attribute(kLinkTerms, std::vector<float>{});
  std::vector<Link> links;
  // A file could name these attributes too.
  bool valid = kinds.size() <= kMostLinks && terms.size() == 2 * kinds.size();
  for (std::size_t i = 0; valid && i < kinds.size(); ++i) {
    const auto most = static_cast<std::int64_t>(i + 1 < kinds.size() ? Link::Kind::gelu_tanh : Link::Kind::to_int8);
    valid = kinds[i] >= 0 && kinds[i] <= most;
    if (valid) links.push_back({static_cast<Link::Kind>(kinds[i]), terms[2 * i], terms[2 * i + 1]});
    valid = valid && (!rounds(links.back()) || std::abs(links.back().b) <= 255);
  }
  const bool loads = !links.empty() && links[0].kind == Link::Kind::load;
  if (!valid || (node.is("Chain", kPrivate) && !loads) ||
      std::ranges::count_if(links, takes_operand) > std::ssize(node.inputs())) {
    fail_input("its chain is malformed");
  }
  return links;
}

Tensor run_links(Call& call, std::span<const Link> links, std::span<const Tensor* const> operands) {
  LinkArray pass;
  std::array<const Tensor*, kMostLinks + 1> own{};
  std::size_t count = 0, next = 0;
  Shape shape;
  Tensor so_far;
  for (const Link& link : links) {
    if (takes_operand(link) && (next == operands.size() || !operands[next])) fail_input("an input is missing");
    const Tensor* operand = takes_operand(link) ? operands[next++] : nullptr;
    if (operand && count == 0) {
      shape = operand->shape();
    } else if (operand && operand->rank() > 0 && operand->shape() != shape) {
      Shape wider = broadcast_shape(shape, operand->shape());
      // What came before is computed at its own size.
      if (count > 1 && element_count(wider) > element_count(shape)) {
        so_far = run_pass(call, {pass.data(), count}, {own.data(), count}, shape);
        pass[0] = {Link::Kind::load};
        own[0] = &so_far;
        count = 1;
      }
      shape = std::move(wider);
    }
    own[count] = operand;
    pass[count++] = link;
  }
  return run_pass(call, {pass.data(), count}, {own.data(), count}, std::move(shape));
}

Tensor run_link(Call& call, const Tensor& x, const Link& link, const Tensor* operand) {
  return run_links(call, std::array{Link{Link::Kind::load}, link}, std::array{&x, operand});
}

ProductChain::ProductChain(Setup& setup)
    : links_(read_links(setup)), operand_count_(std::ranges::count_if(links_, takes_operand)) {}

void ProductChain::run(Call& call, Shape shape, FunctionRef<void(std::span<const Link>, std::byte*)> multiply,
                       std::int64_t fold) const {
  LinkArray bound;
  float repeated[kMostLinks][kernels::kSumsStride];
  std::size_t count = 0, operand = own_inputs(call);
  for (; count < links_.size(); ++count) {
    bound[count] = links_[count];
    if (!takes_operand(bound[count])) continue;
    if (!bind_to_product(bound[count], call.input(operand), shape)) break;
    if (fold > 1 && !fold_rows(bound[count], shape.back(), fold, repeated[count])) break;
    ++operand;
  }
  const std::span<const Link> fused(bound.data(), count);
  Tensor& result = count == links_.size() ? call.result(result_type(fused), std::move(shape))
                                          : call.output(result_type(fused), std::move(shape));
  multiply(fused, result.bytes());
  if (count < links_.size()) finish(call, result, count, operand);
}

void ProductChain::finish(Call& call, const Tensor& result, std::size_t link, std::size_t operand) const {
  if (link == links_.size()) return void(call.set_output(result));
  LinkArray rest{Link{Link::Kind::load}};
  std::array<const Tensor*, kMostLinks + 1> operands{&result};
  std::ranges::copy(std::span(links_).subspan(link), rest.begin() + 1);
  std::ranges::copy(call.inputs().subspan(operand), operands.begin() + 1);
  call.set_output(run_links(call, {rest.data(), 1 + links_.size() - link}, operands));
}

std::span<const OpEntry> chain_ops() { return kChainOps; }

}  // namespace qfuse::runtime

#include "core/reports/profiler.hpp"

#include "core/base/file.hpp"
#include "core/base/json.hpp"
#include "core/base/text_table.hpp"
#include "core/runtime/site.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

int64_t nanoseconds(Profiler::Clock::duration duration) {
  return std::chrono::nanoseconds(duration).count();
}

// With one decimal, whatever the locale.
std::string tenths(int64_t count) { return text(with_commas(count / 10), '.', count % 10); }
std::string microseconds(int64_t ns) { return tenths((ns + 50) / 100); }
std::string percent(int64_t ns, int64_t all_ns) {
  return tenths((1000 * ns + all_ns / 2) / std::max<int64_t>(all_ns, 1));
}

}  // namespace

void Profiler::add_kernel(const Context& context, const Selection& selection,
                          std::span<const od_operand> operands, Clock::time_point start) {
  const Clock::time_point end = Clock::now();
  int64_t bytes = 0;
  for (const od_operand& operand : operands) {
    const DescView desc = operand.desc;
    bytes += desc.elements() * size_of(desc.dtype());
  }
  const bool is_inserted = selection.key.call().origin == registry::Origin::kDispatcher &&
                           &selection.op() == context.runtime().ops().copy;
  const Descriptor* output = selection.outputs.empty() ? nullptr : selection.outputs[0].get();
  add(context,
      {is_inserted ? "reorder" : selection.op().name, selection.kernel->plugin->name,
       selection.kernel->name, output != nullptr && output->has_layout() ? output->tag() : "",
       selection.is_fallback},
      output != nullptr ? output->shape() : Ints(), bytes, start, end);
}

void Profiler::add_transfer(const Context& context, const Descriptor& desc, const Device& device,
                            Clock::time_point start) {
  const Clock::time_point end = Clock::now();
  add(context, {"transfer", device.space, "", desc.tag()}, desc.shape(), desc.span_bytes(), start,
      end);
}

void Profiler::add_block(const Context& context, Clock::time_point start) {
  add_event(context, nullptr, {}, start, Clock::now());
}

void Profiler::add(const Context& context, Subject subject, Ints shape, int64_t bytes,
                   Clock::time_point start, Clock::time_point end) {
  auto& [kept, totals] = *totals_.try_emplace(std::move(subject)).first;
  const int64_t ns = nanoseconds(end - start);
  totals = {totals.count + 1, totals.total_ns + ns, std::min(totals.min_ns, ns),
            std::max(totals.max_ns, ns), totals.bytes + bytes};
  NodeTotals& node = nodes_[{block_path(context), registry::or_empty(context.label)}];
  ++node.count;
  node.total_ns += ns;
  node.subjects.insert(&kept);
  add_event(context, &kept, shape, start, end);
}

void Profiler::add_event(const Context& context, const Subject* subject, Ints shape,
                         Clock::time_point start, Clock::time_point end) {
  if (events_.size() == registry::kMaxProfileEvents) {
    ++dropped_;
    return;
  }
  const Occasion& occasion =
      *occasions_
           .insert({subject, block_path(context), registry::or_empty(context.label),
                    Shape(shape.begin(), shape.end())})
           .first;
  events_.push_back({&occasion, nanoseconds(start - origin_), nanoseconds(end - start)});
}

Value Profiler::report() const {
  std::vector<std::pair<Subject, Totals>> lines(totals_.begin(), totals_.end());
  std::ranges::stable_sort(lines, std::greater(),
                           [](const auto& line) { return line.second.total_ns; });
  int64_t all_ns = 0;
  for (const auto& line : lines) all_ns += line.second.total_ns;

  Value operators = Value::list();
  std::vector<TableRow> table{{"Operator", "Backend", "Kernel", "Layout", "Count", "Total us", "%",
                               "Min us", "Mean us", "Max us", "Bytes"}};
  for (const auto& [subject, totals] : lines) {
    const int64_t mean_ns = totals.total_ns / totals.count;
    operators.push_back(Value::map(
        {named("op", subject.op), named("backend", subject.backend),
         named("kernel", subject.kernel), named("layout", subject.layout),
         named("count", totals.count), named("total_ns", totals.total_ns),
         named("min_ns", totals.min_ns), named("mean_ns", mean_ns), named("max_ns", totals.max_ns),
         named("bytes", totals.bytes), named("fallback", subject.is_fallback)}));
    table.push_back({subject.op, subject.backend, subject.kernel, subject.layout,
                     with_commas(totals.count), microseconds(totals.total_ns),
                     percent(totals.total_ns, all_ns), microseconds(totals.min_ns),
                     microseconds(mean_ns), microseconds(totals.max_ns),
                     with_commas(totals.bytes)});
  }
  Value all =
      Value::map({named("operators", std::move(operators)), named("total_ns", all_ns),
                  named("table", format_table(table, 4)), named("dropped_events", dropped_)});
  report_nodes(all_ns, all);
  return all;
}

void Profiler::report_nodes(int64_t all_ns, Value& report) const {
  std::vector<const decltype(nodes_)::value_type*> lines;
  lines.reserve(nodes_.size());
  for (const auto& node : nodes_) lines.push_back(&node);
  std::ranges::stable_sort(lines, std::greater(),
                           [](const auto* line) { return line->second.total_ns; });
  Value nodes = Value::list();
  std::vector<TableRow> table{{"Node", "Kernels", "Count", "Total us", "%"}};
  for (const auto* line : lines) {
    const auto& [block, label] = line->first;
    const NodeTotals& totals = line->second;
    std::set<std::string> names;
    for (const Subject* subject : totals.subjects)
      names.insert(text(subject->op, " (", subject->backend, subject->kernel.empty() ? "" : "/",
                        subject->kernel, ')'));
    std::string kernels;
    for (const std::string& name : names) kernels += text(kernels.empty() ? "" : ", ", name);
    nodes.push_back(
        Value::map({named("block", block), named("label", label), named("kernels", kernels),
                    named("count", totals.count), named("total_ns", totals.total_ns)}));
    table.push_back({label.empty() ? block : label, kernels, with_commas(totals.count),
                     microseconds(totals.total_ns), percent(totals.total_ns, all_ns)});
  }
  report.push_back(named("nodes", std::move(nodes)));
  report.push_back(named("node_table", format_table(table, 2)));
}

void Profiler::write_trace(const std::string& path) const {
  constexpr size_t kChunkBytes = 1U << 16U;
  AtomicFile file(path);
  std::string chunk = R"({"displayTimeUnit":"ns","traceEvents":[)";
  const char* separator = "\n";
  for (const Event& event : events_) {
    const auto& [subject, block, label, shape] = *event.occasion;
    Value arguments = Value::map({named("block", block), named("label", label)});
    if (subject != nullptr) {
      arguments.push_back(named("kernel", subject->kernel));
      arguments.push_back(named("layout", subject->layout));
      arguments.push_back(named("shape", text(shape)));
    }
    chunk += std::exchange(separator, ",\n");
    chunk += to_json(Value::map({named("name", subject != nullptr ? subject->op : block),
                                 named("cat", subject != nullptr ? subject->backend : "block"),
                                 named("ph", "X"), named("pid", 1), named("tid", 1),
                                 named("ts", static_cast<double>(event.start_ns) / 1000),
                                 named("dur", static_cast<double>(event.duration_ns) / 1000),
                                 named("args", std::move(arguments))}));
    if (chunk.size() >= kChunkBytes) file.write(std::exchange(chunk, ""));
  }
  file.write(chunk + "\n]}\n");
  file.commit();
}

}  // namespace opdock::core

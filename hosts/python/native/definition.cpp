#include "native/definition.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "native/bytes.hpp"
#include "native/values.hpp"
#include "opdock/cpp/definitions.hpp"

namespace opdock::python {
namespace {

// An `_operators.Definition`, which lives as long as the process.
using Definition = nb::handle;
using Outline = std::pair<od_dtype, Shape>;

// Runs body() on the caller's context, as a forward would be.
template <class Body>
void in_python(const Body& body) {
  const InCallback callback(ContextScope::current().get());
  try {
    body();
  } catch (...) {
    check(od_get_api(), carry_current(callback.thread()));
  }
}

// The context of a shape rule's or a kernel's caller is in the middle of a call, so these get
// another.
template <class Body>
void in_python_apart(const Body& body) {
  Thread* caller = Thread::current_if_any();
  const Context spare(runtime());
  const InCallback callback(spare.get());
  try {
    body();
  } catch (...) {
    check(od_get_api(), caller != nullptr ? carry_current(*caller) : current_error(od_get_api()));
  }
}

Outline outline_of(const DescView& desc) {
  return {raw(desc.dtype()), {desc.shape().begin(), desc.shape().end()}};
}

nb::object attributes_of(const Signature& call) {
  const auto all = call.attributes();
  return to_python(
      od_value{nullptr, OD_MAP, static_cast<int32_t>(all.size()), {.items = all.data()}});
}

void infer_in_python(Definition definition, Inference& call) {
  std::vector<Outline> operands;
  operands.reserve(call.input_count());
  for (int i = 0; i < call.input_count(); ++i) operands.push_back(outline_of(call.input(i)));
  std::vector<Outline> results;
  in_python_apart([&] {
    results =
        nb::cast<std::vector<Outline>>(definition.attr("outlines")(operands, attributes_of(call)));
  });
  for (const auto& [dtype, shape] : results) call.add_output(static_cast<DType>(dtype), shape);
}

void derive_in_python(Definition definition, Derivation& call) {
  std::vector<Tensor> upstream(call.output_count());
  for (int i = 0; i < call.output_count(); ++i) {
    upstream[i] = call.upstream(i);
    if (!upstream[i]) upstream[i] = zeros(call.output(i).shape(), call.output(i).dtype());
  }
  std::vector<Tensor> operands(call.input_count());
  for (int i = 0; i < call.input_count(); ++i) operands[i] = call.saved_input(i);
  std::vector<std::optional<Tensor>> gradients;
  in_python([&] {
    gradients = nb::cast<decltype(gradients)>(
        definition.attr("derive")(upstream, operands, attributes_of(call)));
  });
  for (int i = 0; i < call.input_count(); ++i) {
    if (const std::optional<Tensor>& gradient = gradients[i]) call.set(i, *gradient);
  }
}

class NumPyKernel {
 public:
  static void query(Query& query, Definition /*definition*/) {
    Offer offer{.cost_ns = kCallNs};
    for (int i = 0; i < query.input_count(); ++i) {
      if (query.input(i).dtype() == DType::kBFloat16) return query.decline("NumPy has no bfloat16");
      offer.inputs.emplace_back(Desc::plain(query.input(i)));
      offer.cost_ns += static_cast<double>(query.input(i).elements());
    }
    for (int i = 0; i < query.output_count(); ++i) {
      const DescView output = query.output(i);
      offer.outputs.push_back(is_open(output) ? std::nullopt : std::optional(Desc::plain(output)));
    }
    query.offer(offer);
  }

  NumPyKernel(const Signature& call, Definition definition)
      : definition_(definition),
        attributes_(detail::container(od_get_api(), OD_MAP, call.attributes().data(),
                                      static_cast<int32_t>(call.attributes().size()))) {}

  // Python gets copies, since an array may outlive the call, if only in a traceback.
  void run(const Frame& frame) const {
    in_python_apart([&] {
      nb::list operands;
      for (int i = 0; i < frame.input_count(); ++i) {
        const DescView desc = frame.input_desc(i);
        operands.append(
            nb::make_tuple(outline_of(desc), nb::bytearray(frame.input(i), desc.bytes())));
      }
      std::vector<Outline> promised(frame.raw().output_count);
      for (size_t i = 0; i < promised.size(); ++i)
        promised[i] = outline_of(frame.output_desc(static_cast<int>(i)));
      const nb::object results =
          definition_.attr("run")(operands, to_python(attributes_), promised);
      for (int i = 0; i < frame.raw().output_count; ++i) {
        if (is_open(frame.output_desc(i))) frame.allocate_output(i, nb::cast<Shape>(results[i][0]));
        std::ranges::copy(bytes_of(nb::cast<FileInMemory>(results[i][1])), frame.output(i));
      }
    });
  }

 private:
  static constexpr double kCallNs = 20e3;

  static bool is_open(const DescView& desc) {
    return std::ranges::count(desc.shape(), OD_UNKNOWN) > 0;
  }

  Definition definition_;
  Value attributes_;
};

struct Pending {
  Definition definition;
  OperatorDef op;
  bool has_kernel;
};

// A plugin's create has no argument of the host's, once it is wrapped for C++.
thread_local const Pending* pending = nullptr;

void add_pending(Registrar& registrar) {
  add_operator(registrar, pending->op);
  if (pending->has_kernel)
    registrar.add_kernel<NumPyKernel>(pending->op.name, "numpy", pending->definition);
}

std::vector<AttributeDef> schema_of(Definition definition) {
  std::vector<AttributeDef> schema;
  for (const nb::handle attribute : definition.attr("attributes")) {
    AttributeDef& own =
        schema.emplace_back(AttributeDef{nb::cast<std::string>(attribute.attr("name"))});
    own.kind = nb::cast<od_kind>(attribute.attr("kind"));
    own.flags = nb::cast<bool>(attribute.attr("is_required")) ? OD_ATTRIBUTE_REQUIRED : 0;
    const nb::object fallback = attribute.attr("default");
    if (fallback.is_none()) continue;
    if (own.kind == OD_FLAG) own.fallback = nb::cast<bool>(fallback);
    if (own.kind == OD_INT) own.fallback = nb::cast<int64_t>(fallback);
    if (own.kind == OD_FLOAT) own.fallback = nb::cast<double>(fallback);
    if (own.kind == OD_STRING) own.fallback = nb::cast<std::string>(fallback);
    if (own.kind == OD_INTS) own.fallback = nb::cast<Shape>(fallback);
    if (own.kind == OD_FLOATS) own.fallback = nb::cast<std::vector<double>>(fallback);
  }
  return schema;
}

void define_operator(Definition definition) {
  const auto string = [&](const char* name) {
    return nb::cast<std::string>(definition.attr(name));
  };
  const auto has = [&](const char* name) { return !definition.attr(name).is_none(); };
  Pending own{definition,
              {.name = string("name"),
               .summary = string("summary"),
               .min_inputs = nb::cast<int>(definition.attr("least_operands")),
               .max_inputs = nb::cast<int>(definition.attr("most_operands")),
               .attributes = schema_of(definition),
               .flags = OD_OP_TRACES_SIZES,
               .infer = [definition](Inference& call) { infer_in_python(definition, call); }},
              has("kernel")};
  if (has("decomposition")) {
    own.op.decompose = [definition](const Signature& call, const std::vector<Tensor>& operands) {
      std::vector<Tensor> results;
      in_python([&] {
        results = nb::cast<std::vector<Tensor>>(
            definition.attr("decompose")(operands, attributes_of(call)));
      });
      return results;
    };
  }
  if (has("gradient"))
    own.op.gradient = [definition](Derivation& call) { derive_in_python(definition, call); };

  const std::string name = string("plugin");
  od_plugin_def plugin = plugin_def<add_pending>(name.c_str(), "An operator defined in Python");
  plugin.abi_version = OD_ABI_VERSION;
  const Runtime& own_runtime = runtime();
  const Assigned lent(pending, &own);
  definition.inc_ref();
  in_runtime([&] { own_runtime.add_plugin(plugin); });
}

}  // namespace

void add_definitions(nb::module_& module) { module.def("define_operator", define_operator); }

}  // namespace opdock::python

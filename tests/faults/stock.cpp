#include "faults/stock.hpp"

#include <unistd.h>

#include <fstream>

namespace opdock::test {
namespace {

constexpr std::array<int64_t, 3> kShape{1, 1, 4};
constexpr const char* kPolicy =
    "plugins = {paths = ['" TEST_PLUGINS "/late.so'], disable = ['cuda', 'mpi', 'onednn', 'simd']}";

void must(od_error* error) {
  const std::unique_ptr<od_error, void (*)(od_error*)> owner(error, od_error_release);
  if (error != nullptr) throw std::runtime_error(od_error_message(error));
}

template <class Struct>
Struct sized(Struct fields) {
  fields.struct_size = sizeof fields;
  return fields;
}

od_value integer(const char* key, int64_t number) { return {key, OD_INT, 0, {.integer = number}}; }

// For callbacks that are never reached.
template <class Result, class... Parameters>
Result idle(Parameters... /*arguments*/) {
  return Result();
}

}  // namespace

Stock::Stock(const std::string& folder)
    : onnx_(folder + "/model.onnx"),
      parameters_(folder + "/parameters"),
      checkpoint_(folder + "/checkpoint"),
      scratch_(folder + "/scratch.onnx") {
  make_handles();
  list_values();
  list_definitions();
}

void Stock::release(Results& handles) {
  od_value_clear(&handles.value);
  od_stream_release(handles.stream);
  od_epoch_release(handles.epoch);
  od_loader_release(handles.loader);
  od_trainer_release(handles.trainer);
  od_block_release(handles.block);
  od_tensor_release(handles.tensor);
  od_context_release(handles.context);
  od_runtime_release(handles.runtime);
  if (handles.file > 0) close(static_cast<int>(handles.file));
}

Stock::~Stock() {
  release(results_);
  od_stream_release(controlled_);
  release(own_);
  for (od_tensor* tensor : {y_, target_, exposed_, shared_, one_}) od_tensor_release(tensor);
  for (od_value* value : {&weights_, &state_}) od_value_clear(value);
  od_block_release(other_);
  close(file_);
}

void Stock::make_handles() {
  const auto* options =
      keep(sized<od_runtime_options>({0, OD_RUNTIME_NO_ENVIRONMENT, nullptr, kPolicy}));
  must(od_runtime_create(options, &own_.runtime));
  must(od_context_create(own_.runtime, &own_.context));
  od_context* context = own_.context;
  for (od_tensor** tensor : {&own_.tensor, &target_, &exposed_})
    must(od_tensor_create(context, OD_FLOAT32, 3, kShape.data(), nullptr, tensor));
  must(od_tensor_create(context, OD_INT64, 1, kShape.data(), kShape.data(), &one_));
  must(od_tensor_expose(context, exposed_, keep(od_operand{})));
  const od_device* device = nullptr;
  must(od_runtime_device(own_.runtime, "cpu_shared", &device));
  must(od_tensor_to(context, target_, device, nullptr, &shared_));
  must(od_tensor_share(context, shared_, &file_, keep(int64_t{})));
  must(od_tensor_attach(context, &own_.tensor, OD_GRAD_REPLACE));
  x_ = {nullptr, OD_TENSOR, 0, {.tensor = own_.tensor}};

  const std::array sizes{integer("out_channels", 1), integer("kernel_size", 1)};
  must(od_block_make(context, "nn.Conv1d", sizes.data(), 2, &own_.block));
  must(od_block_make(context, "nn.ReLU", nullptr, 0, &other_));
  must(od_block_set_child(own_.block, "child", other_));
  const auto* hook = keep(sized<od_hook_def>({}));
  must(od_block_add_hook(other_, hook, &hook_id_));
  od_value result{};
  od_context_set_recording(context, 1);
  must(od_block_call(context, own_.block, &x_, 1, &result));
  od_context_set_recording(context, 0);
  y_ = result.as.tensor;
  must(od_backward(context, &y_, nullptr, 1, OD_KEEP_RECORD));
  must(od_trainer_create(context, own_.block, "sgd", nullptr, 0, &own_.trainer));

  const auto* loader = keep(sized<od_loader_def>({.batch_size = 1, .arrays = &x_}));
  must(od_loader_create(context, loader, &own_.loader));
  must(od_epoch_start(own_.loader, 0, 0, &own_.epoch));
  const od_value* tuple = keep(od_value{nullptr, OD_TUPLE, 1, {.items = &x_}});
  const auto* stream =
      keep(sized<od_stream_def>({0, OD_STREAM_ANY_KERNEL, tuple, keep(integer(nullptr, 2))}));
  must(od_stream_create(context, own_.block, stream, &own_.stream));
  must(od_stream_state(context, own_.stream, &state_));
  make_stream_with_a_control();

  if (access(onnx_.c_str(), F_OK) != 0) {
    must(od_block_save(context, own_.block, onnx_.c_str(), &x_, 1, nullptr, 0));
    must(od_block_save_parameters(context, own_.block, parameters_.c_str()));
    must(od_trainer_save(context, own_.trainer, checkpoint_.c_str(), nullptr));
  }
  const auto in_memory = [&](const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    const std::string* bytes = keep(std::string(std::istreambuf_iterator<char>(file), {}));
    return keep(od_bytes{"name", bytes->data(), std::ssize(*bytes)});
  };
  const od_bytes* saved = in_memory(parameters_);
  must(od_tensors_load(context, parameters_.c_str(), &weights_));
  valid_ = {{"const od_runtime_options*", options},
            {"const od_hook_def*", hook},
            {"const od_loader_def*", loader},
            {"const od_stream_def*", stream},
            {"block_summary arguments", tuple},
            {"const od_device*", device},
            {"const od_bytes*", in_memory(onnx_)},
            {"const char* format", "onnx"},
            {"tensors_load_bytes data", saved->data},
            {"tensors_load_bytes size", saved->size},
            {"block_load_bytes option_count", int64_t{0}}};
}

void Stock::make_stream_with_a_control() {
  const auto first = [](void* /*state*/, od_context* /*context*/, od_block* /*self*/,
                        const od_value* arguments, int32_t /*count*/, od_value* result) {
    *result = arguments[0];
    od_tensor_retain(result->as.tensor);
    return static_cast<od_error*>(nullptr);
  };
  od_block* block = nullptr;
  must(od_block_create(own_.runtime, keep(sized<od_block_def>({.forward = first})), &block));
  const auto* pair = keep(std::array{x_, x_});
  const od_value* name = keep(od_value{nullptr, OD_STRING, 0, {.string = "1"}});
  const auto definition = sized<od_stream_def>(
      {.examples = keep(od_value{nullptr, OD_TUPLE, 2, {.items = pair->data()}}),
       .time_axis = keep(integer(nullptr, 2)),
       .controls = keep(od_value{nullptr, OD_LIST, 1, {.items = name}})});
  must(od_stream_create(own_.context, block, &definition, &controlled_));
  od_block_release(block);
}

void Stock::list_values() {
  const od_operator* concat = nullptr;
  const od_device* late = nullptr;
  must(od_runtime_operator(own_.runtime, "concat", &concat));
  must(od_runtime_device(own_.runtime, "late", &late));
  const od_desc* desc = od_tensor_desc(own_.tensor);
  const od_value* axis = keep(integer("axis", 0));
  const od_value* name = keep(od_value{nullptr, OD_STRING, 0, {.string = "conv"}});
  int64_t* others = results_.others.data();
  // clang-format off
  const std::initializer_list<std::pair<const char*, Argument>> rows{
      // Results.
      {"od_runtime**", &results_.runtime}, {"od_context**", &results_.context},
      {"od_tensor**", &results_.tensor}, {"od_block**", &results_.block},
      {"od_trainer**", &results_.trainer}, {"od_loader**", &results_.loader},
      {"od_epoch**", &results_.epoch}, {"od_stream**", &results_.stream},
      {"od_value*", &results_.value}, {"int32_t* file", &results_.file},
      {"int32_t*", others}, {"int64_t*", others}, {"char*", others}, {"od_operand*", others},
      {"const od_operator**", others}, {"const od_device**", others}, {"const void**", others},
      {"od_size*", others},
      // Handles.
      {"od_runtime*", own_.runtime}, {"od_context*", own_.context},
      {"const od_context*", own_.context}, {"od_tensor*", own_.tensor},
      {"const od_tensor*", own_.tensor}, {"od_block*", own_.block}, {"od_block* child", other_},
      {"od_trainer*", own_.trainer}, {"od_loader*", own_.loader},
      {"const od_loader*", own_.loader}, {"od_epoch*", own_.epoch}, {"od_stream*", own_.stream},
      {"const od_stream*", own_.stream}, {"const od_operator*", concat},
      {"const od_block*", own_.block},
      {"const od_error*", int64_t{0}}, {"context_set_queue device", late},
      {"context_queue device", late}, {"void**", others},
      {"tensor_share tensor", shared_}, {"tensor_attach tensor", &target_},
      {"od_tensor** targets", &target_}, {"od_tensor* const*", &own_.tensor},
      {"od_tensor* const* outputs", &exposed_}, {"backward outputs", &y_},
      {"gradients outputs", &y_}, {"block_remove_hook block", other_},
      {"tensor_read_sizes tensor", one_}, {"od_stream* const*", &own_.stream},
      {"stream_set_control stream", controlled_}, {"stream_set_controls stream", controlled_},
      {"od_registrar*", this}, {"od_inference*", this}, {"od_query*", this}, {"od_claims*", this},
      // Numbers.
      {"int32_t", 1}, {"int64_t", int64_t{0}}, {"uint32_t version", 1}, {"uint64_t", 1},
      {"uint32_t flags", int64_t{0}}, {"od_dtype", OD_FLOAT32}, {"od_grad_mode", OD_GRAD_REPLACE},
      {"int32_t rank", 3}, {"const int64_t* shape", kShape.data()}, {"int64_t bytes", 16},
      {"int64_t capacity", 8}, {"int64_t id", hook_id_}, {"int32_t file", file_},
      {"int32_t index", int64_t{0}}, {"int64_t frames", 4}, {"int64_t* output_frames", &room_},
      {"block_load option_count", int64_t{0}}, {"block_save option_count", int64_t{0}},
      {"od_size", 1}, {"int32_t node", int64_t{0}}, {"double", int64_t{0}}, {"const int32_t* inputs", &node_},
      {"inference_reuse op", "relu"},
      {"od_size_op", OD_SIZE_DIVIDE}, {"tensor_read_sizes count", 1},
      // Memory.
      {"void*", memory_.data()}, {"const void*", memory_.data()}, {"a callback*", int64_t{0}},
      {"const void* const*", buffers_.data()}, {"void* const*", &buffers_[1]},
      {"const od_desc*", desc}, {"const od_operand*", keep(od_operand{desc, memory_.data(), 0})},
      // Strings.
      {"const char*", "plain"}, {"const char* policy_file", int64_t{0}},
      {"const char* policy_text", kPolicy}, {"const char* topic", "counters"},
      {"const char* type", "nn.Dense"}, {"const char* optimizer", "sgd"},
      {"const char* name", "weight"}, {"runtime_operator name", "add"},
      {"runtime_device name", "cpu"}, {"runtime_extension name", "late.probe"},
      {"register_extension name", "new.table"}, {"block_child name", "child"},
      {"block_set_child name", "child"}, {"stream_set_control name", "1"},
      {"const char* path", scratch_.c_str()},
      {"const char* trace_path", scratch_.c_str()}, {"block_load path", onnx_.c_str()},
      {"model_describe path", onnx_.c_str()},
      {"tensors_load path", parameters_.c_str()}, {"trainer_load path", checkpoint_.c_str()},
      {"block_load_parameters path", parameters_.c_str()},
      {"runtime_load_plugin path", TEST_PLUGINS "/acme.so"},
      // Values.
      {"const od_value*", &weights_}, {"const od_value* number", keep(integer(nullptr, 1))},
      {"const od_value* attributes", axis}, {"const od_value* attribute", axis},
      {"const od_value* arguments", &x_}, {"const od_value* state", &state_},
      {"const od_value* options", int64_t{0}},
      {"block_make options", keep(integer("out_features", 1))},
      {"const od_value* settings", keep(integer("lr", 1))},
      {"stream_push_many chunks", &x_},
      {"stream_set_controls map",
       keep(od_value{nullptr, OD_MAP, 1, {.items = keep(integer("1", 2))}})},
      {"const od_value* operators", keep(od_value{nullptr, OD_LIST, 1, {.items = name}})}};
  // clang-format on
  valid_.insert(rows.begin(), rows.end());
}

void Stock::list_definitions() {
  const std::initializer_list<std::pair<const char*, Argument>> rows{
      {"const od_plugin_def*",
       keep(sized<od_plugin_def>({.abi_version = 1, .name = "new", .create = idle}))},
      {"const od_block_def*", keep(sized<od_block_def>({.forward = idle}))},
      {"const od_port*", keep(sized<od_port>({.name = "later"}))},
      {"const od_part_def*", keep(sized<od_part_def>({.forward = idle}))},
      {"const od_operator_def*", keep(sized<od_operator_def>({.name = "new.op", .infer = idle}))},
      {"const od_kernel_def*",
       keep(sized<od_kernel_def>({.op = "add", .name = "new", .query = idle, .run = idle}))},
      {"const od_space_def*",
       keep(sized<od_space_def>(
           {.flags = OD_DEVICE_HOST, .name = "new", .allocate = idle, .deallocate = idle}))},
      {"const od_thread_pool*", keep(sized<od_thread_pool>({.name = "new", .parallel_for = idle}))},
      {"const od_block_type_def*",
       keep(sized<od_block_type_def>({.name = "new.Block", .make = idle}))},
      {"const od_format_def*",
       keep(sized<od_format_def>({.name = "new", .extension = ".new", .load = idle}))},
      {"const od_fuser_def*", keep(sized<od_fuser_def>({.name = "new", .claim = idle}))},
      {"const od_option_def*", keep(sized<od_option_def>({.name = "new", .kind = OD_INT}))},
      {"const od_partitioner_def*",
       keep(sized<od_partitioner_def>({.claim = idle, .compile = idle, .run = idle}))},
      {"const od_offer*", keep(sized<od_offer>({.cost_ns = 1}))},
      {"const od_claim*", keep(sized<od_claim>({0, 1, 1, 0, &node_, "relu", &edge_}))}};
  valid_.insert(rows.begin(), rows.end());
}

// A plugin whose callbacks hand their handles to `answer`.
void Stock::add_probe() {
  const auto create = [](void* stock, const od_api* /*api*/, od_registrar* registrar,
                         void** /*instance*/) -> od_error* {
    static constexpr od_attribute_def kAxis{sizeof kAxis, 0, "axis", OD_INT, 1, nullptr};
    const od_attribute_def* attribute = &kAxis;
    auto op = sized<od_operator_def>({0, OD_OP_VIEW, "probe.op", "", 1, 1, 1, 1, &attribute});
    auto kernel = sized<od_kernel_def>({.op = "relu", .name = "probe", .run = idle});
    auto fuser = sized<od_fuser_def>({.name = "probe"});
    op.state = kernel.state = fuser.state = stock;
    op.infer = [](void* state, const od_signature* /*call*/, od_inference* inference) -> od_error* {
      static_cast<Stock*>(state)->answer("od_inference*", inference);
      return nullptr;
    };
    kernel.query = [](void* state, const od_signature* /*call*/, od_query* query) -> od_error* {
      static_cast<Stock*>(state)->answer("od_query*", query);
      return nullptr;
    };
    fuser.claim = [](void* state, const od_graph* graph, od_claims* claims) -> od_error* {
      static_cast<Stock*>(state)->edge_ = graph->nodes[0]->inputs[0];
      static_cast<Stock*>(state)->answer("od_claims*", claims);
      return nullptr;
    };
    od_register_operator(registrar, &op);
    od_register_kernel(registrar, &kernel);
    od_register_fuser(registrar, &fuser);
    auto partitioner = sized<od_partitioner_def>({.state = stock, .compile = idle, .run = idle});
    partitioner.claim = [](void* state, const od_graph* /*graph*/, od_claims* claims) -> od_error* {
      static_cast<Stock*>(state)->answer("a partitioner's od_claims*", claims);
      return nullptr;
    };
    od_register_partitioner(registrar, &partitioner);
    return nullptr;
  };
  must(od_runtime_add_plugin(
      own_.runtime, keep(sized<od_plugin_def>(
                        {.abi_version = 1, .name = "probe", .state = this, .create = create}))));
}

od_error* Stock::call_in_forward(const Function& function, std::vector<Argument>& arguments) {
  auto definition = sized<od_block_def>({.state = this});
  definition.forward = [](void* stock, od_context* /*context*/, od_block* self,
                          const od_value* /*arguments*/, int32_t /*count*/,
                          od_value* /*result*/) -> od_error* {
    static_cast<Stock*>(stock)->answer_(self);
    return nullptr;
  };
  od_error* error = nullptr;
  answer_ = [&](void* self) {
    if (arguments[1].word != 0) arguments[1] = self;
    error = function.call(arguments.data());
  };
  od_block* block = nullptr;
  od_value none{};
  must(od_block_create(own_.runtime, &definition, &block));
  must(od_block_call(own_.context, block, nullptr, 0, &none));
  od_block_release(block);
  return error;
}

od_error* Stock::call(const Function& function, std::vector<Argument> arguments) {
  if (function.name == "context_finish_profile") must(od_context_start_profile(own_.context));
  if (function.name == "block_call_part") return call_in_forward(function, arguments);
  if (arguments[0].as<Stock*>() != this) return function.call(arguments.data());

  answering_ = function.parameters[0].type;
  if (function.name == "claims_take" || function.name == "claims_decline")
    answering_.insert(0, "a partitioner's ");
  answer_ = [&](void* handle) {
    arguments[0] = handle;
    function.call(arguments.data());
    answering_.clear();
  };
  od_error* error = nullptr;
  if (answering_ == "od_registrar*") {
    auto plugin = sized<od_plugin_def>({.abi_version = 1, .name = "new", .state = this});
    plugin.create = [](void* stock, const od_api* /*api*/, od_registrar* registrar,
                       void** /*instance*/) -> od_error* {
      static_cast<Stock*>(stock)->answer("od_registrar*", registrar);
      return nullptr;
    };
    error = od_runtime_add_plugin(own_.runtime, &plugin);
  } else if (add_probe(); answering_ == "od_inference*") {
    const od_operator* op = nullptr;
    must(od_runtime_operator(own_.runtime, "probe.op", &op));
    error = od_call_result_count(own_.context, op, &own_.tensor, 1, nullptr, 0, keep(int32_t{}));
  } else {
    must(od_block_remove_hook(other_, hook_id_));
    must(od_block_hybridize(other_, 1));
    error = od_block_call(own_.context, other_, &x_, 1, &results_.value);
  }
  if (!answering_.empty()) throw std::runtime_error("the callback was not reached");
  return error;
}

}  // namespace opdock::test

/* Every function of the ABI, once. This list defines both the od_* functions that libopdock exports
 * and the od_api table that plugins are handed. Entries are only ever appended.
 *
 * Unless an entry says otherwise:
 * - A function that returns od_error* gives null on success. The caller owns an error, and the
 *   function has then left its results untouched.
 * - Arguments are borrowed for the call. Results are owned by the caller. Handles may be released
 *   in any order, and releasing null does nothing.
 * - It is thread-safe, but one context is used by one thread at a time. So is a registrar, an
 *   inference, a query or a set of claims, and only until the callback that got it returns.
 * - A path is in the system's encoding; all other text is UTF-8. */

/* clang-format off */

/* Errors. create never fails: without memory it gives an OD_OUT_OF_MEMORY error. The message lives
 * as long as its error. */
OD_FUNCTION(od_error*, error_create, (od_code code, const char* message))
OD_FUNCTION(od_code, error_code, (const od_error* error))
OD_FUNCTION(const char*, error_message, (const od_error* error))
OD_FUNCTION(void, error_release, (od_error* error))

/* Values. copy makes an owned deep copy that shares tensors; clear frees an owned value and leaves
 * OD_NONE. An owned tensor value with no key is simply one reference to its tensor. */
OD_FUNCTION(od_error*, value_copy, (const od_value* value, od_value* copy))
OD_FUNCTION(void, value_clear, (od_value* value))

/* Layouts. A tag is oneDNN's ("nchw", "nhwc", "nChw8c", "OIhw8i8o", "acb"), "plain" or
 * "channels_last". */

/* Writes the tag of `desc`, truncated to `capacity` bytes with the terminator. Returns its length. */
OD_FUNCTION(int64_t, desc_tag, (const od_desc* desc, char* tag, int64_t capacity))
/* 1 if `desc` has the tiles and the order of axes of `tag`; it may still have gaps. */
OD_FUNCTION(int32_t, desc_matches, (const od_desc* desc, const char* tag))
/* 1 if its elements and padding fill a range of memory, with positive strides. */
OD_FUNCTION(int32_t, desc_is_dense, (const od_desc* desc))

/* Runtimes. `options` may be null. A plugin that cannot be loaded is skipped, with its reason in
 * the "plugins" report. */
OD_FUNCTION(od_error*, runtime_create, (const od_runtime_options* options, od_runtime** runtime))
OD_FUNCTION(void, runtime_retain, (od_runtime* runtime))
OD_FUNCTION(void, runtime_release, (od_runtime* runtime))
/* Replace the policy, and load the plugins that it adds. Give a file or a text. Calls in flight
 * finish under the old one, which also stays in force after an error. Giving the same one again
 * keeps every plan. */
OD_FUNCTION(od_error*, runtime_configure, (od_runtime* runtime, const char* policy_file,
                                           const char* policy_text))
/* Overrides the policy's thread count; 0 goes back to it. */
OD_FUNCTION(od_error*, runtime_set_threads, (od_runtime* runtime, int32_t threads))
/* Add a plugin from a file, or one that is part of the host. */
OD_FUNCTION(od_error*, runtime_load_plugin, (od_runtime* runtime, const char* path))
OD_FUNCTION(od_error*, runtime_add_plugin, (od_runtime* runtime, const od_plugin_def* plugin))
/* The report on "plugins", "operators", "devices", "machine", "world", "policy" or "counters". */
OD_FUNCTION(od_error*, runtime_report, (od_runtime* runtime, const char* topic, od_value* report))
/* These three give pointers that live as long as the runtime. A device is "cpu", "SPACE:INDEX" or
 * "SPACE"; an extension is found if its version is at least `version`. */
OD_FUNCTION(od_error*, runtime_operator, (od_runtime* runtime, const char* name,
                                          const od_operator** op))
OD_FUNCTION(od_error*, runtime_device, (od_runtime* runtime, const char* name,
                                        const od_device** device))
OD_FUNCTION(od_error*, runtime_extension, (od_runtime* runtime, const char* name, uint32_t version,
                                           const void** table))
/* Gives cached memory back to the system, and forgets the kernels that eager calls prepared. */
OD_FUNCTION(void, runtime_trim, (od_runtime* runtime))

/* Contexts: what one thread needs to make calls. Releasing one waits for its queues. */
OD_FUNCTION(od_error*, context_create, (od_runtime* runtime, od_context** context))
OD_FUNCTION(void, context_release, (od_context* context))
/* Borrowed from the context. */
OD_FUNCTION(od_runtime*, context_runtime, (od_context* context))
/* From now on, enqueue work for `device` on the host's own queue. */
OD_FUNCTION(od_error*, context_set_queue, (od_context* context, const od_device* device,
                                           void* native_queue))
/* Waits for all work enqueued through the context, and gives the first failure among it. */
OD_FUNCTION(od_error*, context_wait, (od_context* context))
OD_FUNCTION(void, context_seed, (od_context* context, uint64_t seed))
/* The next number of the context's random state, to seed a generator with. */
OD_FUNCTION(uint64_t, context_random, (od_context* context))
OD_FUNCTION(void, context_set_training, (od_context* context, int32_t training))
OD_FUNCTION(int32_t, context_training, (const od_context* context))
/* While it records, each call on a tracked tensor is remembered for od_backward, for as long as a
 * tensor that follows from it lives. */
OD_FUNCTION(void, context_set_recording, (od_context* context, int32_t recording))
OD_FUNCTION(int32_t, context_recording, (const od_context* context))
/* 1 while a hybridized block's forward is being traced through the context. */
OD_FUNCTION(int32_t, context_is_tracing, (const od_context* context))
/* `notice` is called, on the calling thread, before a call does what may take more than some tens of
 * microseconds, and perhaps again while it waits. An interpreter lets go of its lock there, and so
 * spares brief calls that cost. It must not use the runtime. Null stops this. */
OD_FUNCTION(void, context_on_long_work, (od_context* context, void (*notice)(void* state),
                                         void* state))
/* After each operator, `observer` is lent a map that says how it ran and why. It must not use the
 * context. Null stops this. */
OD_FUNCTION(void, context_observe, (od_context* context,
                                    void (*observer)(void* state, const od_value* record),
                                    void* state))
/* Names the calls that follow in those records; `label` is borrowed until it is replaced. Returns
 * the label that it replaces, for the caller to put back. */
OD_FUNCTION(const char*, context_swap_label, (od_context* context, const char* label))
/* Times each kernel that the context runs from now on, waiting for those on a device. */
OD_FUNCTION(od_error*, context_start_profile, (od_context* context))
/* Stops that and reports the times. Unless `trace_path` is null, it also writes them there as a
 * Chrome trace; after an error the profile goes on. */
OD_FUNCTION(od_error*, context_finish_profile, (od_context* context, const char* trace_path,
                                                od_value* report))

/* Tensors. A tensor never changes: the functions that "write" replace the caller's handle. */

/* A plain CPU tensor with a copy of `data`, or zeros if that is null. */
OD_FUNCTION(od_error*, tensor_create, (od_context* context, od_dtype dtype, int32_t rank,
                                       const int64_t* shape, const void* data, od_tensor** tensor))
/* A rank-0 tensor from a flag, integer or float. With `like`, it is on that tensor's device and has
 * its dtype, unless the number is of a higher kind; otherwise it is bool, int64 or float32. */
OD_FUNCTION(od_error*, tensor_scalar, (od_context* context, const od_value* number,
                                       const od_tensor* like, od_tensor** tensor))
/* Shares the host's memory, as exposed storage. `release`, if any, is called from whichever thread
 * drops the last view; after an error it is not called. On a device, any context's use of it comes
 * after all that this context's queue has been given so far, by the host too. */
OD_FUNCTION(od_error*, tensor_wrap, (od_context* context, const od_operand* memory,
                                     void (*release)(void* state), void* state, od_tensor** tensor))
OD_FUNCTION(void, tensor_retain, (od_tensor* tensor))
OD_FUNCTION(void, tensor_release, (od_tensor* tensor))
/* Lives as long as the tensor. For one that is being traced, this ties the trace to its extents; see
 * od_tensor_outline. */
OD_FUNCTION(const od_desc*, tensor_desc, (const od_tensor* tensor))
/* Tensors that share storage have the same id. No id is used twice in one runtime. A tensor that is
 * being traced has no storage, and gives 0. */
OD_FUNCTION(uint64_t, tensor_storage_id, (const od_tensor* tensor))
/* Waits for the tensor and copies its elements, in plain order, to exactly `bytes` of host memory. */
OD_FUNCTION(od_error*, tensor_read, (od_context* context, od_tensor* tensor, void* data,
                                     int64_t bytes))
/* Waits for the tensor and tells where it is, for as long as it lives. Its storage is exposed from
 * then on: never overwritten, grown or cached by the runtime. */
OD_FUNCTION(od_error*, tensor_expose, (od_context* context, od_tensor* tensor, od_operand* memory))
/* The same values on `device` and dense in `layout`; null keeps either. Copies only if it must. */
OD_FUNCTION(od_error*, tensor_to, (od_context* context, od_tensor* tensor, const od_device* device,
                                   const char* layout, od_tensor** result))
/* Exposes a tensor on "cpu_shared". Gives a file descriptor, which the caller closes, and where in
 * that file its first element is. Any process that has those and its descriptor can map it. */
OD_FUNCTION(od_error*, tensor_share, (od_context* context, od_tensor* tensor, int32_t* file,
                                      int64_t* offset))
/* An exposed tensor on "cpu_shared", over a file that will not shrink. `file` stays the caller's. */
OD_FUNCTION(od_error*, tensor_map, (od_context* context, const od_desc* desc, int32_t file,
                                    int64_t offset, od_tensor** tensor))

/* Safetensors files, as a map of tensors and of strings, which are the metadata. Saving replaces the
 * file whole or not at all. Loading gives plain CPU tensors. A tensor and a string may have one key;
 * the tensor then comes first. */
OD_FUNCTION(od_error*, tensors_save, (od_context* context, const char* path, const od_value* map))
OD_FUNCTION(od_error*, tensors_load, (od_context* context, const char* path, od_value* map))

/* Calls. Attributes are values with keys. `output_count` must be the number of results. */
OD_FUNCTION(od_error*, call, (od_context* context, const od_operator* op,
                              od_tensor* const* inputs, int32_t input_count,
                              const od_value* attributes, int32_t attribute_count,
                              od_tensor** outputs, int32_t output_count))
/* That number. It runs only the shape rule. */
OD_FUNCTION(od_error*, call_result_count, (od_context* context, const od_operator* op,
                                           od_tensor* const* inputs, int32_t input_count,
                                           const od_value* attributes, int32_t attribute_count,
                                           int32_t* count))
/* Writes the results into `outputs`: exposed tensors of the right shapes and dtypes, which overlap
 * neither an input nor each other. */
OD_FUNCTION(od_error*, call_into, (od_context* context, const od_operator* op,
                                   od_tensor* const* inputs, int32_t input_count,
                                   const od_value* attributes, int32_t attribute_count,
                                   od_tensor* const* outputs, int32_t output_count))
/* targets... = op(targets..., others...), giving up the caller's references to the old tensors. It
 * writes in place if no other handle could see that. Outside a record and a block's forward, an
 * attached tensor stays attached. */
OD_FUNCTION(od_error*, call_update, (od_context* context, const od_operator* op,
                                     od_tensor** targets, int32_t target_count,
                                     od_tensor* const* others, int32_t other_count,
                                     const od_value* attributes, int32_t attribute_count))

/* Gradients. A tensor is tracked if it is attached, or was recorded as following from one that is. */

/* Replaces the handle by one of the same values that is attached anew, and has no gradient yet; with
 * OD_GRAD_NONE, by one that is not tracked. */
OD_FUNCTION(od_error*, tensor_attach, (od_context* context, od_tensor** tensor, od_grad_mode mode))
OD_FUNCTION(int32_t, tensor_is_tracked, (const od_tensor* tensor))
/* What od_backward left for an attached tensor, in its layout. Otherwise null. */
OD_FUNCTION(od_error*, tensor_gradient, (const od_tensor* tensor, od_tensor** gradient))
/* Null forgets it. */
OD_FUNCTION(od_error*, tensor_set_gradient, (od_context* context, const od_tensor* tensor,
                                             od_tensor* gradient))
/* Gives each attached tensor that `outputs` follow from its gradient, or after an error none of them.
 * `upstream` has the gradient of each output; null, for all or for one, stands for ones. */
OD_FUNCTION(od_error*, backward, (od_context* context, od_tensor* const* outputs,
                                  od_tensor* const* upstream, int32_t output_count, uint32_t flags))
/* Computes just the gradients of the tracked `inputs`, and leaves attached tensors as they are. That of
 * an input that no output follows from is zeros. */
OD_FUNCTION(od_error*, gradients, (od_context* context, od_tensor* const* outputs,
                                   od_tensor* const* upstream, int32_t output_count,
                                   od_tensor* const* inputs, int32_t input_count, uint32_t flags,
                                   od_tensor** gradients))

/* Blocks. After an error from create, the definition's destroy is not called. */
OD_FUNCTION(od_error*, block_create, (od_runtime* runtime, const od_block_def* definition,
                                      od_block** block))
OD_FUNCTION(od_error*, block_make, (od_context* context, const char* type, const od_value* options,
                                    int32_t option_count, od_block** block))
/* Reads a model in the format of the path's extension. Options have keys, here as in make and save,
 * and are the type's or the format's own. */
OD_FUNCTION(od_error*, block_load, (od_context* context, const char* path, const od_value* options,
                                    int32_t option_count, od_block** block))
OD_FUNCTION(void, block_retain, (od_block* block))
OD_FUNCTION(void, block_release, (od_block* block))
OD_FUNCTION(od_error*, block_call, (od_context* context, od_block* block, const od_value* arguments,
                                    int32_t argument_count, od_value* result))
/* Writes the tensors of the result, depth first, into `outputs`, which are as for od_call_into. */
OD_FUNCTION(od_error*, block_call_into, (od_context* context, od_block* block,
                                         const od_value* arguments, int32_t argument_count,
                                         od_tensor* const* outputs, int32_t output_count))
/* While it is active, forward is traced once for each signature, and calls run the planned graph. It
 * is traced again for a new size only if it has read an extent that has changed.
 * Either way, this forgets the block's traces. */
OD_FUNCTION(od_error*, block_hybridize, (od_block* block, int32_t active))
/* Says that forward has changed by some means of the host's: every block that has traced it will
 * trace again. */
OD_FUNCTION(od_error*, block_invalidate, (od_block* block))
/* A name may be a path through children, as in "encoder.dense.weight". Setting null removes. A
 * child's own name has no dot, and no block may contain itself. A tracked tensor stays as it is, so
 * two parameters may share one gradient; other floats are attached in the parameter's mode. A forward
 * passes its context, so that a trace repeats the change on each call. Elsewhere it may be null. */
OD_FUNCTION(od_error*, block_set_parameter, (od_context* context, od_block* block, const char* name,
                                             od_tensor* tensor))
/* Sets the mode of a parameter, deferred or not, or of all in a child; "" is the block itself. It
 * starts as OD_GRAD_REPLACE. */
OD_FUNCTION(od_error*, block_attach, (od_block* block, const char* name, od_grad_mode mode))
/* A forward passes its context: the parameter then comes on the call's device, and a trace reads it
 * anew on each call. Elsewhere `context` may be null. */
OD_FUNCTION(od_error*, block_parameter, (od_context* context, od_block* block, const char* name,
                                         od_tensor** tensor))
/* Declares a parameter of this very block that has no value yet, because forward will infer its
 * shape. Until it gets one, asking for it is OD_NOT_FOUND. */
OD_FUNCTION(od_error*, block_defer_parameter, (od_block* block, const od_port* parameter))
/* For forward: gives that parameter a value, unless another call was quicker. Unlike setting it,
 * this does not cost a second trace. */
OD_FUNCTION(od_error*, block_init_parameter, (od_context* context, od_block* block,
                                              const char* name, od_tensor* tensor))
/* Sets the parameters, the descendants' and the deferred ones too, from a map by path. A string under
 * the path of a parameter that gets no tensor names the tensor to take; other strings are ignored. Each
 * keeps its device and its dtype: floats are cast, unless that makes one infinite. If any are missing,
 * extra or do not fit, it sets none and lists them all. Those under children of the type
 * "python.container" may be missing if all are. `flags` are OD_ALLOW_MISSING and OD_ALLOW_EXTRA. */
OD_FUNCTION(od_error*, block_set_parameters, (od_context* context, od_block* block,
                                              const od_value* map, uint32_t flags))
/* The same from a safetensors file, and the way back. None may still be deferred when saving. */
OD_FUNCTION(od_error*, block_load_parameters, (od_context* context, od_block* block,
                                               const char* path, uint32_t flags))
OD_FUNCTION(od_error*, block_save_parameters, (od_context* context, od_block* block,
                                               const char* path))
OD_FUNCTION(od_error*, block_set_child, (od_block* block, const char* name, od_block* child))
OD_FUNCTION(od_error*, block_child, (od_block* block, const char* name, od_block** child))
OD_FUNCTION(int32_t, block_child_count, (const od_block* block))
/* Hooks run in the order of adding. A hybridized block that calls a hooked one runs eagerly. After
 * an error from adding, the hook's destroy is not called. */
OD_FUNCTION(od_error*, block_add_hook, (od_block* block, const od_hook_def* hook, int64_t* id))
OD_FUNCTION(od_error*, block_remove_hook, (od_block* block, int64_t id))
/* A map of "type", "inputs", "outputs", "children" (their names, in the order of adding),
 * "parameters" (a map of all tensors, the descendants' too, by path), "deferred" (the ports of those
 * that have no value yet) and "modes" (the od_grad_mode of each of both, by path). */
OD_FUNCTION(od_error*, block_report, (od_block* block, od_value* report))
/* A string to print: a line for the block and each descendant. `arguments` is null or a tuple. With
 * one, the block is first called eagerly, and the lines show what each gave. */
OD_FUNCTION(od_error*, block_summary, (od_context* context, od_block* block,
                                       const od_value* arguments, od_value* summary))

/* Traces forward with these arguments, and gives the graph as a map; docs/blocks.md has its keys.
 * Unless `operators` is null, it is a list of names, and any other operator that can be is
 * decomposed. If it has "integers", sizes are traced too. What would make a hybridized call eager is
 * an error here, and so is a size that data decides. */
OD_FUNCTION(od_error*, block_trace, (od_context* context, od_block* block, const od_value* arguments,
                                     int32_t argument_count, const od_value* operators,
                                     od_value* graph))
/* Writes what the block computes for arguments like these, in the format of the path's extension. The
 * file is replaced whole or not at all. */
OD_FUNCTION(od_error*, block_save, (od_context* context, od_block* block, const char* path,
                                    const od_value* arguments, int32_t argument_count,
                                    const od_value* options, int32_t option_count))

/* Trainers: an optimizer's settings and state for the parameters of a block. One is used by one thread
 * at a time. Settings have keys; docs/training.md lists them. */
OD_FUNCTION(od_error*, trainer_create, (od_context* context, od_block* block, const char* optimizer,
                                        const od_value* settings, int32_t setting_count,
                                        od_trainer** trainer))
OD_FUNCTION(void, trainer_retain, (od_trainer* trainer))
OD_FUNCTION(void, trainer_release, (od_trainer* trainer))
/* Changes these settings, and leaves the others. */
OD_FUNCTION(od_error*, trainer_configure, (od_trainer* trainer, const od_value* settings,
                                           int32_t setting_count))
/* Updates each parameter that has a gradient, and forgets that gradient. In a world of several
 * processes, all call it, and it uses the mean of their gradients. */
OD_FUNCTION(od_error*, trainer_step, (od_context* context, od_trainer* trainer))
/* A map of "optimizer", "settings", "steps", "next_lr" and "gradient_norm". */
OD_FUNCTION(od_error*, trainer_report, (od_trainer* trainer, od_value* report))
/* A checkpoint: a safetensors file of the parameters, the trainer, the context's random state and
 * `extra`, which is null or a map of the host's tensors and strings. Saving replaces the file whole or
 * not at all, and a load that fails changes nothing. */
OD_FUNCTION(od_error*, trainer_save, (od_context* context, od_trainer* trainer, const char* path,
                                      const od_value* extra))
OD_FUNCTION(od_error*, trainer_load, (od_context* context, od_trainer* trainer, const char* path,
                                      od_value* extra))

/* Loaders. After an error from create, the definition's destroy is not called. */
OD_FUNCTION(od_error*, loader_create, (od_context* context, const od_loader_def* definition,
                                       od_loader** loader))
OD_FUNCTION(void, loader_retain, (od_loader* loader))
OD_FUNCTION(void, loader_release, (od_loader* loader))
/* The batches in an epoch. */
OD_FUNCTION(int64_t, loader_length, (const od_loader* loader))
/* One pass over the data, from `first_batch` on. It is used by one thread at a time, and releasing it
 * waits for its workers. */
OD_FUNCTION(od_error*, epoch_start, (od_loader* loader, int64_t number, int64_t first_batch,
                                     od_epoch** epoch))
OD_FUNCTION(void, epoch_release, (od_epoch* epoch))
/* The next batch, or OD_NONE after the last. An error names the sample's index, and uses up its
 * batch. */
OD_FUNCTION(od_error*, epoch_next, (od_context* context, od_epoch* epoch, od_value* batch))

/* Streams. One is used by one thread at a time. The functions marked "real time" allocate nothing,
 * take no lock and make no system call, unless they return an error. */

/* The stream takes a snapshot of the parameters, and does not keep the block alive. */
OD_FUNCTION(od_error*, stream_create, (od_context* context, od_block* block,
                                       const od_stream_def* definition, od_stream** stream))
/* One in the same state, which shares all else. */
OD_FUNCTION(od_error*, stream_copy, (const od_stream* stream, od_stream** copy))
OD_FUNCTION(void, stream_release, (od_stream* stream))
/* A map; docs/streams.md has its keys. */
OD_FUNCTION(od_error*, stream_report, (const od_stream* stream, od_value* report))
/* Real time. Each buffer is dense and plain, in the shape of its signal with as many frames as it
 * holds. `frames` counts those of the first input. For each output, `output_frames` brings how many
 * its buffer has room for, and is left with how many it got. Too little room is an error, and the
 * stream then stays as it was. */
OD_FUNCTION(od_error*, stream_push, (od_stream* stream, const void* const* inputs,
                                     int32_t input_count, int64_t frames, void* const* outputs,
                                     int64_t* output_frames, int32_t output_count))
/* Real time. Ends the signal and gives the rest of it; the stream is then as after a reset. */
OD_FUNCTION(od_error*, stream_flush, (od_stream* stream, void* const* outputs,
                                      int64_t* output_frames, int32_t output_count))
/* Those two with tensors, by position or name. The result is a tensor, or a tuple of several.
 * After OD_CANCELLED the stream is as it was. */
OD_FUNCTION(od_error*, stream_push_tensors, (od_context* context, od_stream* stream,
                                             const od_value* arguments, int32_t argument_count,
                                             od_value* result))
OD_FUNCTION(od_error*, stream_flush_tensors, (od_context* context, od_stream* stream,
                                              od_value* result))
/* Real time. How many input frames have been pushed whose output is still held back. */
OD_FUNCTION(int64_t, stream_delay, (const od_stream* stream))
/* Real time, though each takes as long as the history is. Both start a new signal; after prime, it
 * follows so much silence that the level is steady, and the first push gives its whole share of frames.
 * With recurrent or explicit state, the first prime of a model may take half a second. */
OD_FUNCTION(void, stream_reset, (od_stream* stream))
OD_FUNCTION(od_error*, stream_prime, (od_stream* stream))
/* The state, as a map of tensors and strings that od_tensors_save can write. Any stream of the same
 * model, weights and time axes can take it; after an error that one stays as it was. */
OD_FUNCTION(od_error*, stream_state, (od_context* context, const od_stream* stream, od_value* state))
OD_FUNCTION(od_error*, stream_set_state, (od_context* context, od_stream* stream,
                                          const od_value* state))

/* For a plugin's create. Definitions and their strings are copied; `state` and extension tables
 * must live until the plugin's destroy. A mistake here refuses the whole plugin. */
OD_FUNCTION(void, register_operator, (od_registrar* registrar, const od_operator_def* definition))
OD_FUNCTION(void, register_kernel, (od_registrar* registrar, const od_kernel_def* definition))
OD_FUNCTION(void, register_space, (od_registrar* registrar, const od_space_def* definition))
OD_FUNCTION(void, register_thread_pool, (od_registrar* registrar, const od_thread_pool* pool))
OD_FUNCTION(void, register_block_type, (od_registrar* registrar,
                                        const od_block_type_def* definition))
OD_FUNCTION(void, register_format, (od_registrar* registrar, const od_format_def* definition))
OD_FUNCTION(void, register_fuser, (od_registrar* registrar, const od_fuser_def* definition))
/* Its name is "vendor.name", or a standard one such as OD_WORLD_EXTENSION. */
OD_FUNCTION(void, register_extension, (od_registrar* registrar, const char* name, uint32_t version,
                                       const void* table))
/* A line for the "plugins" report, such as a library's version or why there is no device. */
OD_FUNCTION(void, register_note, (od_registrar* registrar, const char* note))

/* For a shape rule. Arguments are copied; a mistake here fails the call. */

/* Adds the next result. Strides in `desc` require that layout. */
OD_FUNCTION(void, inference_output, (od_inference* inference, const od_desc* desc))
/* Adds the next result as a view that starts `offset` elements after input 0 does. Either all
 * results are views, or none. */
OD_FUNCTION(void, inference_view, (od_inference* inference, const od_desc* desc, int64_t offset))
/* Has input `index` cast to `dtype` before a kernel sees it. */
OD_FUNCTION(void, inference_cast, (od_inference* inference, int32_t index, od_dtype dtype))
/* Replaces an attribute with the canonical form that kernels and decompositions then get. */
OD_FUNCTION(void, inference_attribute, (od_inference* inference, const od_value* attribute))
/* Says that this call always decomposes (1), so that no kernel sees it, or that it cannot (0). */
OD_FUNCTION(void, inference_decomposes, (od_inference* inference, int32_t always))

/* For a kernel's query. Arguments are copied; a mistake here fails the call. */
OD_FUNCTION(void, query_offer, (od_query* query, const od_offer* offer))
OD_FUNCTION(void, query_decline, (od_query* query, const char* reason))

/* For a fuser. The claim is copied; a mistake here fails the call. */
OD_FUNCTION(void, claims_add, (od_claims* claims, const od_claim* claim))

/* Since ABI 2. */

/* `is_cancelled` is asked between kernels, on the calling thread, so it should be quick. Once it gives
 * other than 0, the call in hand fails with OD_CANCELLED. It must not use this context. Null stops
 * this. */
OD_FUNCTION(void, context_cancel_when, (od_context* context, int32_t (*is_cancelled)(void* state),
                                        void* state))
/* For a forward that does what a trace cannot repeat: this call, and later ones with its signature,
 * run eagerly. `cause` completes "it runs eagerly because". Outside a trace it does nothing. */
OD_FUNCTION(od_error*, context_abandon_trace, (od_context* context, const char* cause))
/* A new block with the same forward, state and ports, and with the same parameters, modes and
 * children, which can then be set apart. It has no hooks and is not hybridized. The definition's
 * destroy is called when the last of the copies goes. */
OD_FUNCTION(od_error*, block_copy, (od_block* block, od_block** copy))

/* As od_tensor_desc, but it ties no trace to a size: while the extents of the tensor may differ in
 * another call, they are all OD_UNKNOWN here, and it has no layout. */
OD_FUNCTION(const od_desc*, tensor_outline, (const od_tensor* tensor))
/* The extent of an axis, from 0. */
OD_FUNCTION(od_error*, tensor_size, (od_context* context, od_tensor* tensor, int32_t axis,
                                     od_size* size))
/* The `count` elements of a tensor of int64, int32 or bool. If they follow from data, a segment of the
 * plan ends here, and the next one is bound to them. */
OD_FUNCTION(od_error*, tensor_read_sizes, (od_context* context, od_tensor* tensor, od_size* sizes,
                                           int64_t count))
/* 1 unless od_tensor_read would end a trace. */
OD_FUNCTION(int32_t, tensor_is_readable, (od_context* context, od_tensor* tensor))
OD_FUNCTION(od_error*, size_compute, (od_context* context, od_size_op op, od_size a, od_size b,
                                      od_size* result))
/* The number. The trace then holds only for calls in which it is the same. */
OD_FUNCTION(od_error*, size_value, (od_context* context, od_size size, int64_t* value))
/* For the forward of `self`. Where that runs eagerly though the block is hybridized, as a part that
 * steers does, a part that does not steer is traced and planned on its own. So the body of a loop is
 * planned once. It may read the parameters of `self`. */
OD_FUNCTION(od_error*, block_call_part, (od_context* context, od_block* self,
                                         const od_part_def* part, const od_value* arguments,
                                         int32_t argument_count, od_value* result))

/* Real time, and for any thread at any time, as long as the stream lives. The next push takes the
 * value: `bytes` in the dtype and the shape of the control's example, plain. Setters wait only for
 * one another. */
OD_FUNCTION(od_error*, stream_set_control, (od_stream* stream, const char* name, const void* data,
                                            int64_t bytes))
/* For any thread too, from a map of numbers or tensors, which are cast and broadcast. A push sees all
 * of them or none. */
OD_FUNCTION(od_error*, stream_set_controls, (od_context* context, od_stream* stream,
                                             const od_value* map))
/* For any one thread, while another pushes. From its next use on, `stream` goes on as a copy of `next`,
 * which has the same inputs, outputs and controls; the controls keep their values. The thread that
 * pushes neither waits nor frees: what it leaves goes at the next replacement, or with the stream. */
OD_FUNCTION(od_error*, stream_replace, (od_stream* stream, const od_stream* next))
/* Real time. By how many of its frames that output is behind the result for the whole signal. */
OD_FUNCTION(int64_t, stream_latency, (const od_stream* stream, int32_t output))
/* As od_stream_push_tensors for each of some streams, on the pool's threads. Those of one model share
 * their passes over its weights. Each of `chunks` is a tensor, a tuple or a map of them, or none to
 * skip that stream; the result is a list. Wrong chunks are an error that changes no stream. */
OD_FUNCTION(od_error*, stream_push_many, (od_context* context, od_stream* const* streams,
                                          const od_value* chunks, int32_t count, od_value* result))

/* As od_block_load, from memory that is not needed afterwards. `format` is a name, such as "onnx". The
 * first file is the model, and any others are what it refers to; no file on disk is read. */
OD_FUNCTION(od_error*, block_load_bytes, (od_context* context, const char* format,
                                          const od_bytes* files, int32_t file_count,
                                          const od_value* options, int32_t option_count,
                                          od_block** block))
/* As od_tensors_load and od_tensors_save, for a file in memory. Saving gives a plain vector of uint8. */
OD_FUNCTION(od_error*, tensors_load_bytes, (od_context* context, const void* data, int64_t size,
                                            od_value* map))
OD_FUNCTION(od_error*, tensors_save_bytes, (od_context* context, const od_value* map,
                                            od_tensor** bytes))

/* Gives the block a policy of its own, as a file or a text; with neither, it takes that away. Its keys
 * replace those of the runtime's policy, and its rules come first, whenever the block is called. */
OD_FUNCTION(od_error*, block_configure, (od_block* block, const char* policy_file,
                                         const char* policy_text))

/* For a plugin's create. register_option declares a key, and gives what the policy has for it, or
 * null. That lives as long as the plugin. */
OD_FUNCTION(const od_value*, register_option, (od_registrar* registrar,
                                               const od_option_def* definition))
OD_FUNCTION(void, register_partitioner, (od_registrar* registrar,
                                         const od_partitioner_def* definition))

/* For a partitioner's claim. Nodes of different groups are never joined. `cost_ns` is the node's share
 * of a partition's time, without transfers. A node that is neither taken nor declined is declined. */
OD_FUNCTION(void, claims_take, (od_claims* claims, int32_t node, int32_t group, double cost_ns))
OD_FUNCTION(void, claims_decline, (od_claims* claims, int32_t node, const char* reason))

/* For a shape rule. Runs that of the standard operator `op` on the inputs with these indices, and on
 * the attributes that the two schemas share by name. Its results, casts and canonical attributes become
 * this call's. Gives the first result, until the rule returns; or null, and the call will then fail. */
OD_FUNCTION(const od_desc*, inference_reuse, (od_inference* inference, const char* op,
                                              const int32_t* inputs, int32_t input_count))

/* The context's queue on `device` as a host knows it, such as a cudaStream_t, for ordering the host's
 * own work with it. It lasts until the context is released or given another. */
OD_FUNCTION(od_error*, context_queue, (od_context* context, const od_device* device,
                                       void** native_queue))

/* While that is active, the block and all that it calls run with the context's training mode off, so a
 * batch norm keeps its statistics and dropout drops nothing. Gradients flow as before. */
OD_FUNCTION(od_error*, block_set_inference_mode, (od_block* block, int32_t active))

/* What a model's file holds, without loading it, and so even if it cannot be loaded: a map that
 * docs/command.md describes under `info`. */
OD_FUNCTION(od_error*, model_describe, (od_context* context, const char* path, od_value* report))

/* clang-format on */

/* qfuse for C99 and later. Each handle wraps the C++ class of its name, and may be shared by threads if that may.
 *
 * A function that fails sets the handles that it would have made to NULL. Handles do not depend on each other, so they
 * may be freed in any order, and every _free function takes NULL. A string or array that a handle gives lives as long
 * as the handle. Past the end of a list, or for a NULL handle, there is NULL. */
#ifndef QFUSE_C_API_H
#define QFUSE_C_API_H

/* NOLINTBEGIN: this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum qfuse_status {
  QFUSE_OK = 0,
  QFUSE_INTERNAL_ERROR = 1,
  QFUSE_BAD_INPUT = 2,
  QFUSE_UNSUPPORTED = 4,
  QFUSE_CANCELLED = 5,
  QFUSE_OUT_OF_MEMORY = 6
} qfuse_status;

/* Of this thread's last failure, and valid until its next. Empty if there was none. */
const char* qfuse_last_error(void);
const char* qfuse_version(void);

typedef struct qfuse_model qfuse_model;
typedef struct qfuse_folder qfuse_folder;
typedef struct qfuse_data qfuse_data;
typedef struct qfuse_options qfuse_options;
typedef struct qfuse_report qfuse_report;
typedef struct qfuse_session qfuse_session;
typedef struct qfuse_outputs qfuse_outputs;
typedef struct qfuse_statistics qfuse_statistics;
typedef struct qfuse_observer qfuse_observer;

/* Any other number of ONNX's TensorProto.DataType serves too. */
enum { QFUSE_FLOAT32 = 1, QFUSE_UINT8 = 2, QFUSE_INT8 = 3, QFUSE_INT32 = 6, QFUSE_INT64 = 7, QFUSE_BOOL = 9 };

/* A view of a dense, row-major array. */
typedef struct qfuse_tensor {
  const char* name;
  int32_t type;
  size_t rank;
  const int64_t* shape;
  const void* data;
} qfuse_tensor;

/* Models. qfuse_model_to_bytes allocates with malloc, so release its bytes with free. */
qfuse_status qfuse_model_load(const char* path, qfuse_model** model);
qfuse_status qfuse_model_from_bytes(const void* bytes, size_t size, qfuse_model** model);
qfuse_status qfuse_model_save(const qfuse_model* model, const char* path);
qfuse_status qfuse_model_to_bytes(const qfuse_model* model, void** bytes, size_t* size);
const char* qfuse_model_input(const qfuse_model* model, size_t index);
const char* qfuse_model_output(const qfuse_model* model, size_t index);
void qfuse_model_free(qfuse_model* model);

/* Data, which one job reads once. The callback gives a sample's tensors, which qfuse copies before it calls again, or
 * a count of 0 at the end. Any status but QFUSE_OK ends the job with that status. */
typedef qfuse_status (*qfuse_next_sample)(void* user, const qfuse_tensor** tensors, size_t* count);
qfuse_status qfuse_data_open(const char* path, const qfuse_model* model, qfuse_data** data);
qfuse_status qfuse_data_from_callback(qfuse_next_sample next, void* user, qfuse_data** data);
void qfuse_data_free(qfuse_data* data);

/* Options. Wherever they are taken, NULL gives the defaults. Names and values are those of the command line, without
 * the dashes in front; a flag is "true" or "false". A callback's status ends the job unless it is QFUSE_OK. A total of
 * 0 is unknown. The metric's model lives only during the call. */
typedef qfuse_status (*qfuse_progress)(void* user, const char* stage, size_t done, size_t total);
typedef qfuse_status (*qfuse_metric)(void* user, const qfuse_model* model, double* score);
qfuse_status qfuse_options_create(qfuse_options** options);
qfuse_status qfuse_options_set(qfuse_options* options, const char* name, const char* value);
qfuse_status qfuse_options_set_progress(qfuse_options* options, qfuse_progress progress, void* user);
qfuse_status qfuse_options_set_metric(qfuse_options* options, qfuse_metric metric, void* user);
void qfuse_options_free(qfuse_options* options);

/* Jobs. To quantize, `data` and `report` may be NULL. A model that misses the quality bar is made all the same. */
qfuse_status qfuse_quantize(const qfuse_model* model, qfuse_data* data, const qfuse_options* options,
                            qfuse_model** quantized, qfuse_report** report);
qfuse_status qfuse_quantize_with_statistics(const qfuse_model* model, const qfuse_statistics* statistics,
                                            const qfuse_options* options, qfuse_model** quantized,
                                            qfuse_report** report);
qfuse_status qfuse_compare(const qfuse_model* reference, const qfuse_model* candidate, qfuse_data* data,
                           const qfuse_options* options, qfuse_report** report);

/* Reports. They list no output if the error was not measured. A comparison is always acceptable. */
typedef struct qfuse_output_error {
  const char* name;
  double sqnr_db;
  double cosine;
  double top1_agreement; /* in percent; NaN for an output without rows of scores */
} qfuse_output_error;

typedef struct qfuse_float_node {
  const char* name;
  const char* op;
  const char* reason;
} qfuse_float_node;

int qfuse_report_acceptable(const qfuse_report* report);
const qfuse_output_error* qfuse_report_output(const qfuse_report* report, size_t index);
const qfuse_float_node* qfuse_report_float_node(const qfuse_report* report, size_t index);
const char* qfuse_report_warning(const qfuse_report* report, size_t index);
void qfuse_report_free(qfuse_report* report);

/* Folders, from a directory or "hf://OWNER/NAME". `suffix` may be NULL, and so may `data` and `report` to quantize. In
 * a folder's report, names have their graph's file in front. Its task is NULL if it was not measured. */
typedef struct qfuse_task_error {
  size_t samples;
  /* Of a generator, and of embeddings. Shares are in percent, and what does not apply is NaN. */
  double divergence, equal_tokens;
  double mean_cosine, kept_neighbours;
} qfuse_task_error;

qfuse_status qfuse_folder_open(const char* place, qfuse_folder** folder);
qfuse_status qfuse_folder_save(const qfuse_folder* folder, const char* path, const char* suffix);
void qfuse_folder_free(qfuse_folder* folder);
qfuse_status qfuse_data_open_for_folder(const char* path, const qfuse_folder* folder, qfuse_data** data);
qfuse_status qfuse_quantize_folder(const qfuse_folder* folder, qfuse_data* data, const qfuse_options* options,
                                   qfuse_folder** quantized, qfuse_report** report);
qfuse_status qfuse_compare_folders(const qfuse_folder* reference, const qfuse_folder* candidate, qfuse_data* data,
                                   const qfuse_options* options, qfuse_report** report);
const qfuse_task_error* qfuse_report_task(const qfuse_report* report);

/* Running. The outputs are in the model's order. */
qfuse_status qfuse_session_create(const qfuse_model* model, const qfuse_options* options, qfuse_session** session);
qfuse_status qfuse_session_run(qfuse_session* session, const qfuse_tensor* inputs, size_t count,
                               qfuse_outputs** outputs);
void qfuse_session_free(qfuse_session* session);
const qfuse_tensor* qfuse_outputs_at(const qfuse_outputs* outputs, size_t index);
void qfuse_outputs_free(qfuse_outputs* outputs);

/* Statistics. Shard 0 of 1 is all the data. */
qfuse_status qfuse_statistics_collect(const qfuse_model* model, qfuse_data* data, const qfuse_options* options,
                                      size_t shard, size_t shards, qfuse_statistics** statistics);
qfuse_status qfuse_statistics_load(const char* path, qfuse_statistics** statistics);
qfuse_status qfuse_statistics_save(const qfuse_statistics* statistics, const char* path);
qfuse_status qfuse_statistics_merge(const qfuse_statistics* first, const qfuse_statistics* second,
                                    qfuse_statistics** merged);
void qfuse_statistics_free(qfuse_statistics* statistics);

/* Calibrating in an engine's own executor. */
qfuse_status qfuse_observer_create(const qfuse_model* model, const qfuse_options* options, qfuse_observer** observer);
qfuse_status qfuse_observer_model(const qfuse_observer* observer, qfuse_model** model);
const char* qfuse_observer_tensor(const qfuse_observer* observer, size_t index);
qfuse_status qfuse_observer_observe(qfuse_observer* observer, const char* tensor, const float* values, size_t count);
qfuse_status qfuse_observer_statistics(const qfuse_observer* observer, qfuse_statistics** statistics);
void qfuse_observer_free(qfuse_observer* observer);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif

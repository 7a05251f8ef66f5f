/* Quantizes a model, saves it, and measures it on other data. */
#include <qfuse/c_api.h>
#include <stdio.h>

static void print_report(const char* title, const qfuse_report* report) {
  const qfuse_output_error* output;
  const char* warning;
  for (size_t i = 0; (output = qfuse_report_output(report, i)); ++i)
    printf("%s: %s keeps %.1f dB\n", title, output->name, output->sqnr_db);
  for (size_t i = 0; (warning = qfuse_report_warning(report, i)); ++i) fprintf(stderr, "warning: %s\n", warning);
}

int main(int count, char** words) {
  if (count != 5) {
    fputs("usage: c-program MODEL CALIBRATION_DATA TEST_DATA OUTPUT\n", stderr);
    return 2;
  }
  qfuse_model *model = NULL, *quantized = NULL;
  qfuse_data *calibration = NULL, *test = NULL;
  qfuse_options* options = NULL;
  qfuse_report *report = NULL, *comparison = NULL;

  qfuse_status status = qfuse_model_load(words[1], &model);
  if (!status) status = qfuse_data_open(words[2], model, &calibration);
  if (!status) status = qfuse_data_open(words[3], model, &test);
  if (!status) status = qfuse_options_create(&options);
  if (!status) status = qfuse_options_set(options, "format", "qoperator");
  if (!status) status = qfuse_quantize(model, calibration, options, &quantized, &report);
  if (!status) status = qfuse_model_save(quantized, words[4]);
  if (!status) status = qfuse_compare(model, quantized, test, options, &comparison);
  if (status) fprintf(stderr, "error: %s\n", qfuse_last_error());
  print_report("calibration", report);
  print_report("test", comparison);

  qfuse_report_free(comparison);
  qfuse_report_free(report);
  qfuse_options_free(options);
  qfuse_data_free(test);
  qfuse_data_free(calibration);
  qfuse_model_free(quantized);
  qfuse_model_free(model);
  return (int)status;
}

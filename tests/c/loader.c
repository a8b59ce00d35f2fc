// The loader's C functions, as a host uses them. This is also compiled as C++, and against OpenXLA's header.
// It expects the CPU plugin to be discoverable.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef HEADERS_ARE_INCLUDED
#include <tenon/loader.h>
#include <tenon/pjrt.h>
#endif

#define EXPECT(condition)                                              \
  do {                                                                 \
    if (!(condition)) {                                                \
      fprintf(stderr, "line %d: expected %s\n", __LINE__, #condition); \
      exit(1);                                                         \
    }                                                                  \
  } while (0)

static void expect_failure(TenonError *error, int code, const char *words) {
  EXPECT(tenon_error_code(error) == code);
  EXPECT(strstr(tenon_error_message(error), words) != NULL);
  tenon_error_destroy(error);
}

static void expect_stablehlo_version(const PJRT_Api *api) {
  PJRT_Plugin_Attributes_Args args;
  memset(&args, 0, sizeof args);
  args.struct_size = PJRT_Plugin_Attributes_Args_STRUCT_SIZE;
  EXPECT(api->PJRT_Plugin_Attributes(&args) == NULL);
  const char name[] = "stablehlo_current_version";
  size_t index = 0;
  while (index < args.num_attributes && (args.attributes[index].name_size != strlen(name) ||
                                         memcmp(args.attributes[index].name, name, strlen(name)) != 0)) {
    index++;
  }
  EXPECT(index < args.num_attributes);
  const PJRT_NamedValue *version = &args.attributes[index];
  EXPECT(version->type == PJRT_NamedValue_kInt64List && version->value_size == 3);
  // JAX cannot write some of its operations for anything older than 1.24.
  EXPECT(version->int64_array_value[0] == 1 && version->int64_array_value[1] >= 24);
}

int main(void) {
  const PJRT_Api *by_name = NULL;
  EXPECT(tenon_plugin_open("cpu", &by_name) == NULL);
  EXPECT(by_name->pjrt_api_version.major_version == PJRT_API_MAJOR);
  EXPECT(by_name->struct_size >= (size_t)PJRT_Api_STRUCT_SIZE);
  expect_stablehlo_version(by_name);

  TenonPluginList *list = tenon_plugin_list_create();
  size_t size = tenon_plugin_list_size(list), index = 0;
  while (index < size && strcmp(tenon_plugin_list_name(list, index), "tenon_cpu") != 0) index++;
  EXPECT(index < size);
  const PJRT_Api *by_path = NULL;
  EXPECT(tenon_plugin_open(tenon_plugin_list_path(list, index), &by_path) == NULL);
  EXPECT(by_path == by_name);
  EXPECT(tenon_plugin_list_name(list, size) == NULL && tenon_plugin_list_path(list, size) == NULL);
  tenon_plugin_list_destroy(list);

  expect_failure(tenon_plugin_open("abacus", &by_path), PJRT_Error_Code_NOT_FOUND, "tenon_cpu");
  EXPECT(by_path == NULL);
  expect_failure(tenon_plugin_open("./no/such.so", &by_path), PJRT_Error_Code_FAILED_PRECONDITION, "no/such.so");
  expect_failure(tenon_plugin_open("cpu", NULL), PJRT_Error_Code_INVALID_ARGUMENT, "null");

  expect_failure(tenon_plugin_register_handler(by_name, "target", NULL), PJRT_Error_Code_INVALID_ARGUMENT, "null");

  TenonDeviceList *devices = NULL;
  expect_failure(tenon_device_list_create(by_name, NULL, &devices), PJRT_Error_Code_INVALID_ARGUMENT, "null");
  EXPECT(tenon_device_list_size(devices) == 0 && tenon_device_list_colocation_id(devices, 0) == -1);
  char options[4] = "abc";
  size = tenon_device_compile_options(-1, options, sizeof options);
  EXPECT(size > sizeof options && size <= 64 && strcmp(options, "abc") == 0);

  EXPECT(tenon_plugin_list_size(NULL) == 0 && tenon_plugin_list_name(NULL, 0) == NULL);
  EXPECT(tenon_error_code(NULL) == PJRT_Error_Code_OK && *tenon_error_message(NULL) == '\0');
  tenon_plugin_list_destroy(NULL);
  tenon_error_destroy(NULL);
  return 0;
}

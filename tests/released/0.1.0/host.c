// Loads the serialized executable that its argument names, and prints what that makes of four numbers.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/loader.h>
#include <tenon/pjrt.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(1)))
#define CALL(table, result, function, ...)                                            \
  function##_Args result = {.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  EXPECT(table->function(&result) == NULL)

static const PJRT_Api *api;

static void finish(PJRT_Event *event) {
  CALL(api, awaited, PJRT_Event_Await, .event = event);
  CALL(api, destroyed, PJRT_Event_Destroy, .event = event);
}

static void use_the_loader(void) {
  TenonError *error = tenon_plugin_open("no such plugin", &api);
  EXPECT(tenon_error_code(error) == PJRT_Error_Code_NOT_FOUND && *tenon_error_message(error) != '\0');
  tenon_error_destroy(error);
  TenonPluginList *list = tenon_plugin_list_create();
  EXPECT(tenon_plugin_list_size(list) > 0 && tenon_plugin_list_name(list, 0) && tenon_plugin_list_path(list, 0));
  tenon_plugin_list_destroy(list);
  size_t size = 0;
  EXPECT(tenon_default_compile_options(&size) != NULL && size > 0 && tenon_device_compile_options(0, NULL, 0) > 0);
  EXPECT(tenon_plugin_open(NULL, &api) == NULL);
  error = tenon_plugin_register_handler(api, "target", NULL);
  EXPECT(tenon_error_code(error) == PJRT_Error_Code_INVALID_ARGUMENT);
  tenon_error_destroy(error);
}

static PJRT_Device *first_device(PJRT_Client *client) {
  TenonDeviceList *list;
  EXPECT(tenon_device_list_create(api, client, &list) == NULL && tenon_device_list_size(list) > 0);
  EXPECT(tenon_device_list_api(list, 0) == api && tenon_device_list_client(list, 0) == client);
  EXPECT(tenon_device_list_colocation_id(list, 0) == 0);
  PJRT_Device *device = tenon_device_list_device(list, 0);
  tenon_device_list_destroy(list);
  return device;
}

static void use_the_extension(PJRT_LoadedExecutable *loaded) {
  const PJRT_Extension_Base *base = api->extension_start;
  while (base->type != PJRT_Extension_Type_Tenon) base = base->next;
  const PJRT_Tenon_Extension *tenon = (const PJRT_Tenon_Extension *)base;
  CALL(api, facts, PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded);
  CALL(tenon, parameters, PJRT_Tenon_Executable_Parameters, .executable = facts.executable);
  EXPECT(parameters.num_parameters == 1 && parameters.types[0] == PJRT_Buffer_Type_F32 && parameters.dims[0] == 4);
  CALL(tenon, plan, PJRT_Tenon_Executable_Report, .executable = facts.executable, .topic = "plan", .topic_size = 4);
  EXPECT(plan.text_size > 0);
  plan.report_deleter(plan.report);
  CALL(api, destroyed, PJRT_Executable_Destroy, .executable = facts.executable);
}

int main(int count, char **arguments) {
  static char stored[1 << 20];
  FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
  EXPECT(file != NULL);
  const size_t size = fread(stored, 1, sizeof stored, file);
  fclose(file);

  use_the_loader();
  CALL(api, created, PJRT_Client_Create, .num_options = 0);
  CALL(api, loaded, PJRT_Executable_DeserializeAndLoad, .client = created.client, .serialized_executable = stored,
       .serialized_executable_size = size);
  use_the_extension(loaded.loaded_executable);

  float numbers[] = {3, 1, 4, 2};
  const int64_t length = 4;
  CALL(api, input, PJRT_Client_BufferFromHostBuffer, .client = created.client, .device = first_device(created.client),
       .data = numbers, .type = PJRT_Buffer_Type_F32, .dims = &length, .num_dims = 1);
  finish(input.done_with_host_buffer);
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Buffer *const *inputs = &input.buffer;
  PJRT_Buffer *output, **outputs = &output;
  CALL(api, run, PJRT_LoadedExecutable_Execute, .executable = loaded.loaded_executable, .options = &options,
       .num_devices = 1, .argument_lists = &inputs, .num_args = 1, .output_lists = &outputs);
  CALL(api, download, PJRT_Buffer_ToHostBuffer, .src = output, .dst = numbers, .dst_size = sizeof numbers);
  finish(download.event);
  CALL(api, donated, PJRT_Buffer_IsDeleted, .buffer = input.buffer);
  EXPECT(donated.is_deleted);
  printf("%.2f %.2f %.2f %.2f\n", numbers[0], numbers[1], numbers[2], numbers[3]);

  CALL(api, no_input, PJRT_Buffer_Destroy, .buffer = input.buffer);
  CALL(api, no_output, PJRT_Buffer_Destroy, .buffer = output);
  CALL(api, no_executable, PJRT_LoadedExecutable_Destroy, .executable = loaded.loaded_executable);
  CALL(api, no_client, PJRT_Client_Destroy, .client = created.client);
  return 0;
}

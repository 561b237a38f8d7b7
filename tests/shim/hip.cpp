// A stand-in libamdhip64.so. The real header supplies the signatures, structures and error codes.
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>

#include "runtime.h"

static thread_local int current;

static int devices() { return getenv("SHIM_DEVICES") ? atoi(getenv("SHIM_DEVICES")) : 1; }
static bool exists(int device) { return 0 <= device && device < devices(); }
static std::string arch() {
  const char *asked = getenv("SHIM_ARCH");
  return asked && !strncmp(asked, "gfx", 3) ? asked : "gfx90a:sramecc+:xnack-";
}
static std::string processor(std::string target) { return target.substr(0, target.find(':')); }

static bool fails(const char *call, std::string detail) {
  if (FILE *log = getenv("SHIM_LOG") ? fopen(getenv("SHIM_LOG"), "a") : nullptr)
    fprintf(log, "%s%s%s\n", call, detail.empty() ? "" : " ", detail.c_str()), fclose(log);
  return getenv("SHIM_FAIL") && !strcmp(getenv("SHIM_FAIL"), call);
}

#define ENTER(failure, detail)                 \
  if (fails(__func__, detail)) return failure; \
  if (!devices()) return hipErrorNoDevice

hipError_t hipInit(unsigned flags) {
  ENTER(hipErrorNotInitialized, "");
  return flags ? hipErrorInvalidValue : hipSuccess;
}

hipError_t hipDriverGetVersion(int *version) {
  *version = HIP_VERSION;
  return fails(__func__, "") ? hipErrorUnknown : hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) {
  *count = 0;
  ENTER(hipErrorUnknown, "");
  return *count = devices(), hipSuccess;
}

hipError_t hipGetDevice(int *device) {
  ENTER(hipErrorUnknown, "");
  return *device = current, hipSuccess;
}

hipError_t hipSetDevice(int device) {
  ENTER(hipErrorInvalidDevice, "");
  return exists(device) ? (current = device, hipSuccess) : hipErrorInvalidDevice;
}

hipError_t hipDeviceGetName(char *name, int length, hipDevice_t device) {
  ENTER(hipErrorUnknown, "");
  if (!exists(device)) return hipErrorInvalidDevice;
  return snprintf(name, length, "Shim HIP device"), hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *about, int device) {
  ENTER(hipErrorUnknown, "");
  if (!exists(device)) return hipErrorInvalidDevice;
  *about = {};
  strcpy(about->name, "Shim HIP device");
  snprintf(about->gcnArchName, sizeof about->gcnArchName, "%s", arch().c_str());
  about->warpSize = arch()[3] == '9' ? 64 : 32;
  about->sharedMemPerBlock = 65536, about->maxThreadsPerBlock = 1024;
  return hipSuccess;
}

const char *hipGetErrorString(hipError_t error) {
  fails(__func__, "");
#define NAME(code) if (error == code) return #code;
  NAME(hipSuccess) NAME(hipErrorInvalidValue) NAME(hipErrorOutOfMemory) NAME(hipErrorNoDevice)
  NAME(hipErrorNotInitialized) NAME(hipErrorInvalidDevice) NAME(hipErrorInvalidImage)
  NAME(hipErrorNoBinaryForGpu) NAME(hipErrorNotFound) NAME(hipErrorLaunchFailure)
  NAME(hipErrorInvalidHandle) NAME(hipErrorNotSupported)
  return "hipErrorUnknown";
}

hipError_t hipMalloc(void **at, size_t bytes) {
  *at = nullptr;
  ENTER(hipErrorOutOfMemory, "");
  return !bytes || (*at = shim_allocate(bytes)) ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
  ENTER(hipErrorInvalidValue, "");
  *free = *total = 1ull << 32;
  return hipSuccess;
}

hipError_t hipFree(void *at) {
  ENTER(hipErrorInvalidValue, "");
  return !at || shim_free(at) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind) {
  ENTER(hipErrorInvalidValue, std::to_string(bytes));
  return kind <= hipMemcpyDefault && shim_copy(to, from, bytes) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipDeviceSynchronize() {
  ENTER(hipErrorLaunchFailure, "");
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  ENTER(hipErrorInvalidImage, "");
  if (!(*module = (hipModule_t)shim_load(image, UINT64_MAX))) return hipErrorInvalidImage;
  return processor(shim_arch(*module)) == processor(arch()) ? hipSuccess : hipErrorNoBinaryForGpu;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  ENTER(hipErrorNotFound, "");
  return (*function = (hipFunction_t)shim_find(module, name)) ? hipSuccess : hipErrorNotFound;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned grid_y,
                                 unsigned grid_z, unsigned threads, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
  auto *kernel = (const shim::Kernel *)function;
  ENTER(hipErrorLaunchFailure, kernel ? kernel->name : "");
  if (!kernel) return hipErrorInvalidHandle;
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || stream || extra)
    return hipErrorNotSupported;
  // The limit is on work items, not on blocks.
  uint64_t items = uint64_t(blocks) * threads;
  if (!items || items >> 32 || threads > kernel->bound || shared > 65536)
    return hipErrorInvalidValue;
  return shim_launch(kernel, blocks, threads, shared, arguments) ? hipSuccess
                                                                 : hipErrorLaunchFailure;
}

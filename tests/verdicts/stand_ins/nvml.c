/* libnvidia-ml.so.1: the calls of NVIDIA's NVML API Reference that describe a driver and list its cards. */

#include <string.h>

#include "machine.h"

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7 };

static int users;
static char card; /* Its address is the handle. */

static int copy_text(const char *text, char *buffer, unsigned size) {
    if (!users) return UNINITIALIZED;
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

int nvmlInit_v2(void) {
    users++;
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    users--;
    return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) { return copy_text(driver_version(), version, size); }

int nvmlSystemGetCudaDriverVersion(int *level) {
    *level = driver_level();
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    if (!users) return UNINITIALIZED;
    *count = 1;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    if (!users) return UNINITIALIZED;
    if (index != 0) return INVALID_ARGUMENT;
    *handle = &card;
    return SUCCESS;
}

int nvmlDeviceGetName(void *handle, char *name, unsigned size) {
    return handle == &card ? copy_text(card_name(), name, size) : INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size) {
    return handle == &card ? copy_text("GPU-00000000-0000-0000-0000-000000000000", uuid, size) : INVALID_ARGUMENT;
}

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    if (handle != &card) return INVALID_ARGUMENT;
    *major = card_major();
    *minor = card_minor();
    return SUCCESS;
}

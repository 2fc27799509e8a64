/* A stand-in for NVIDIA's library, with three devices. */
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned length) { version[0] = '1'; version[1] = 0; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetMinorNumber(unsigned long device, unsigned *minor) { *minor = 3 - device; return 0; }

// A stand-in for libcuda.so.1 over memfd, which enforces the driver's documented rules.
//
// A device address is a host address with TAG added, so code that reads one on the host crashes.
// A module is a host library made with device.h. Environment: STANDIN_DEVICES, STANDIN_MEMORY,
// STANDIN_GRANULE, STANDIN_CAPABILITY, and STANDIN_KERNELS, the module that stands for any cubin.
// With STANDIN_SHARED, a file, processes share device 0, of which a context takes STANDIN_CONTEXT.
// It is NVML too, unless STANDIN_HIDES_PROCESSES is set, as in a container.

#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <map>
#include <string>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

typedef unsigned long long u64;
enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
};
const u64 TAG = 1ULL << 55, GUARD = 1 << 20;
const int STALE = 0xA5; // what fresh memory holds, since the driver promises nothing

struct Handle {
    int file, device;
    u64 size, users;
};
struct Mapping {
    u64 size;
    Handle *handle;
};
struct Function {
    void (*run)(const u64 *values, const unsigned *shape);
    int arity;
};
struct Launch {
    Function *function;
    u64 values[32];
    unsigned shape[6];
};
struct Location {
    int type, id;
};
struct Properties {
    int type, handle_types;
    Location location;
};
struct Access {
    Location location;
    int flags;
};

static std::vector<int> visible;
static bool is_started, is_busy;
static int fault;
static u64 used[16], peak, downloaded, uploaded;
static std::vector<u64> contexts; // each is a device's ordinal plus one
static std::map<u64, u64> reservations, allocations;
static std::map<u64, Mapping> mappings;
static std::vector<Launch> on_other_streams;
static sigjmp_buf escape;

static u64 setting(const char *name, u64 otherwise) {
    return getenv(name) ? strtoull(getenv(name), 0, 0) : otherwise;
}
static u64 granule() { return setting("STANDIN_GRANULE", 2 << 20); }
static u64 total() { return setting("STANDIN_MEMORY", 1 << 30); }
static char *host(u64 address) { return (char *)(address ^ TAG); }
static int current() { return contexts.back() - 1; }

#define REQUIRE(condition, error)                                                                  \
    if (!(condition)) return error
#define IN_CONTEXT                                                                                 \
    REQUIRE(is_started, NOT_INITIALIZED);                                                          \
    REQUIRE(!contexts.empty(), INVALID_CONTEXT);                                                   \
    REQUIRE(!fault, fault)

// As NVML has it.
struct Holder {
    u64 pid, used, instances;
};

// A zombie has no program, and holds no memory.
static bool is_running(u64 pid) {
    return !access(("/proc/" + std::to_string(pid) + "/exe").c_str(), F_OK);
}

// The processes that share the GPU, locked for as long as this lives.
struct Card {
    int file = -1;
    std::vector<Holder> others;

    Card() {
        if (!getenv("STANDIN_SHARED")) return;
        file = open(getenv("STANDIN_SHARED"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        flock(file, LOCK_EX);
        for (Holder each; read(file, &each, sizeof each) == sizeof each;)
            if ((int)each.pid != getpid() && is_running(each.pid)) others.push_back(each);
    }
    ~Card() {
        if (file < 0) return;
        if (used[0]) others.push_back({(u64)getpid(), used[0], 0});
        if (ftruncate(file, 0) ||
            pwrite(file, others.data(), others.size() * sizeof(Holder), 0) < 0)
            abort();
        close(file);
    }
    u64 free(int device) {
        u64 left = total() - used[device];
        for (const Holder &each : others) left -= each.used;
        return left;
    }
};

static bool take(int device, u64 size) {
    Card card;
    if (size > card.free(device)) return false;
    used[device] += size;
    peak = used[device] > peak ? used[device] : peak;
    return true;
}

static void give(int device, u64 size) {
    Card card;
    used[device] -= size;
}

static void drop(Handle *handle) {
    if (--handle->users == 0) {
        give(handle->device, handle->size);
        close(handle->file);
        delete handle;
    }
}

static char *address_space(u64 size) {
    return (char *)mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// False if the work touched memory that is not mapped, or has no access yet.
template <class Work> static bool survives(Work work) {
    struct sigaction own = {}, before;
    own.sa_handler = [](int) { siglongjmp(escape, 1); };
    sigaction(SIGSEGV, &own, &before);
    bool has_faulted = sigsetjmp(escape, 1);
    if (!has_faulted) work();
    sigaction(SIGSEGV, &before, 0);
    return !has_faulted;
}

static void execute(const Launch &launch) {
    if (!fault && !survives([&] { launch.function->run(launch.values, launch.shape); }))
        fault = ILLEGAL_ADDRESS;
}

// Whether mappings cover exactly this range, none of them in part.
static bool is_whole(u64 address, u64 size) {
    u64 end = address + size;
    for (auto at = mappings.find(address); at != mappings.end() && at->first == address; ++at)
        if ((address += at->second.size) == end) return true;
    return false;
}

extern "C" {

u64 standin_used() { return used[0]; }
u64 standin_peak() { return peak; }
u64 standin_uploaded() { return uploaded; }
u64 standin_downloaded() { return downloaded; }
u64 standin_ranges() { return reservations.size() + mappings.size(); }

int cuInit(unsigned) {
    if (!is_started) {
        int count = setting("STANDIN_DEVICES", 1);
        const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
        visible.clear();
        for (int i = 0; !chosen && i < count; i++) visible.push_back(i);
        for (; chosen && *chosen >= '0' && *chosen < '0' + count; chosen += 1 + !!chosen[1])
            visible.push_back(*chosen - '0');
    }
    return (is_started = !visible.empty()) ? OK : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { return *version = 13000, OK; }

// NVRTC asks for the driver's cache of compiled code.
int cuGetExportTable(void **table, const void *) { return *table = 0, NOT_FOUND; }

int cuDeviceGetCount(int *count) {
    REQUIRE(is_started, NOT_INITIALIZED);
    return *count = visible.size(), OK;
}

int cuDeviceGet(int *device, int ordinal) {
    REQUIRE(is_started, NOT_INITIALIZED);
    REQUIRE(ordinal >= 0 && ordinal < (int)visible.size(), INVALID_DEVICE);
    return *device = ordinal, OK;
}

int cuDeviceGetName(char *name, int length, int device) {
    return snprintf(name, length, "stand-in GPU %d", visible[device]), OK;
}

int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 1 + visible[device], 16), OK; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
    u64 capability = setting("STANDIN_CAPABILITY", 90);
    REQUIRE(attribute == 75 || attribute == 76 || attribute == 102 || attribute == 115,
            INVALID_VALUE);
    return *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 1, OK;
}

int cuDeviceTotalMem(u64 *all, int) { return *all = total(), OK; }

int cuDevicePrimaryCtxRetain(u64 *context, int device) {
    REQUIRE(take(device, setting("STANDIN_CONTEXT", 0)), OUT_OF_MEMORY);
    return *context = device + 1, OK;
}

// Nothing allocates from the driver's pool. 8 is the most that was in use.
int cuDeviceGetDefaultMemPool(u64 *pool, int device) { return *pool = device + 1, OK; }
int cuMemPoolTrimTo(u64, u64) { return OK; }
int cuMemPoolGetAttribute(u64, int which, u64 *value) { return *value = 0, which != 8; }
int cuMemPoolSetAttribute(u64, int which, u64 *value) { return which != 8 || *value; }

int cuCtxPushCurrent(u64 context) { return contexts.push_back(context), OK; }

int cuCtxPopCurrent(u64 *context) {
    REQUIRE(!contexts.empty(), INVALID_CONTEXT);
    return *context = contexts.back(), contexts.pop_back(), OK;
}

int cuCtxSetCurrent(u64 context) {
    if (!contexts.empty()) contexts.pop_back();
    return cuCtxPushCurrent(context);
}

int cuCtxSynchronize() {
    IN_CONTEXT;
    for (const Launch &launch : on_other_streams) execute(launch);
    on_other_streams.clear();
    is_busy = false;
    return fault;
}

int cuMemGetInfo(u64 *free, u64 *all) {
    IN_CONTEXT;
    return *all = total(), *free = Card().free(current()), OK;
}

int cuMemAlloc(u64 *address, u64 size) {
    IN_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(take(current(), size), OUT_OF_MEMORY);
    char *start = address_space(size + 2 * GUARD) + GUARD;
    mprotect(start, size, PROT_READ | PROT_WRITE);
    memset(start, STALE, size);
    return allocations[*address = (u64)start ^ TAG] = size, OK;
}

int cuMemFree(u64 address) {
    IN_CONTEXT;
    REQUIRE(allocations.count(address), INVALID_VALUE);
    munmap(host(address) - GUARD, allocations[address] + 2 * GUARD);
    give(current(), allocations[address]);
    return allocations.erase(address), OK;
}

int cuMemGetAllocationGranularity(u64 *size, const Properties *properties, int) {
    REQUIRE(properties->type == 1 && properties->location.type == 1, INVALID_VALUE);
    return *size = granule(), OK;
}

int cuMemAddressReserve(u64 *address, u64 size, u64 alignment, u64, u64 flags) {
    IN_CONTEXT;
    REQUIRE(size && size % granule() == 0 && !(alignment & (alignment - 1)) && !flags,
            INVALID_VALUE);
    alignment = alignment > granule() ? alignment : granule();
    char *start = address_space(size + alignment);
    REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);
    u64 lead = -(u64)start % alignment;
    munmap(start, lead);
    munmap(start + lead + size, alignment - lead);
    return reservations[*address = (u64)(start + lead) ^ TAG] = size, OK;
}

int cuMemAddressFree(u64 address, u64 size) {
    IN_CONTEXT;
    REQUIRE(reservations.count(address) && reservations[address] == size, INVALID_VALUE);
    REQUIRE(mappings.lower_bound(address) == mappings.lower_bound(address + size), INVALID_VALUE);
    munmap(host(address), size);
    return reservations.erase(address), OK;
}

int cuMemCreate(Handle **handle, u64 size, const Properties *properties, u64 flags) {
    IN_CONTEXT;
    REQUIRE(size && size % granule() == 0 && !flags, INVALID_VALUE);
    REQUIRE(properties->type == 1 && properties->location.type == 1, INVALID_VALUE);
    REQUIRE(take(properties->location.id, size), OUT_OF_MEMORY);
    *handle = new Handle{memfd_create("standin", MFD_CLOEXEC), properties->location.id, size, 1};
    REQUIRE(!ftruncate((*handle)->file, size), OUT_OF_MEMORY);
    void *view = mmap(0, size, PROT_WRITE, MAP_SHARED, (*handle)->file, 0);
    memset(view, STALE, size);
    return munmap(view, size);
}

int cuMemRelease(Handle *handle) {
    IN_CONTEXT;
    return drop(handle), OK;
}

int cuMemMap(u64 address, u64 size, u64 offset, Handle *handle, u64 flags) {
    IN_CONTEXT;
    REQUIRE(address % granule() == 0 && size == handle->size && !offset && !flags, INVALID_VALUE);
    auto home = reservations.upper_bound(address);
    REQUIRE(home != reservations.begin(), INVALID_VALUE);
    --home;
    REQUIRE(address + size <= home->first + home->second, INVALID_VALUE);
    auto last = mappings.lower_bound(address + size);
    if (last != mappings.begin() && (--last)->first + last->second.size > address)
        return INVALID_VALUE;
    void *made = mmap(host(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED, handle->file, 0);
    REQUIRE(made != MAP_FAILED, OUT_OF_MEMORY);
    handle->users++;
    return mappings[address] = {size, handle}, OK;
}

int cuMemSetAccess(u64 address, u64 size, const Access *access, u64 count) {
    IN_CONTEXT;
    REQUIRE(count == 1 && access->location.type == 1 && is_whole(address, size), INVALID_VALUE);
    REQUIRE(access->location.id == mappings[address].handle->device, INVALID_VALUE);
    return mprotect(host(address), size, access->flags) ? INVALID_VALUE : OK;
}

int cuMemUnmap(u64 address, u64 size) {
    IN_CONTEXT;
    REQUIRE(is_whole(address, size), INVALID_VALUE);
    REQUIRE(!is_busy, NOT_READY); // a GPU would not say so, and the work would fault
    for (auto at = mappings.find(address); at != mappings.end() && at->first < address + size;)
        drop(at->second.handle), at = mappings.erase(at);
    mmap(host(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    return OK;
}

int cuMemcpyHtoD(u64 to, const void *from, u64 size) {
    IN_CONTEXT;
    uploaded += size;
    return is_busy = true, survives([&] { memcpy(host(to), from, size); }) ? OK : INVALID_VALUE;
}

int cuMemcpyDtoH(void *to, u64 from, u64 size) {
    IN_CONTEXT;
    downloaded += size;
    return survives([&] { memcpy(to, host(from), size); }) ? OK : INVALID_VALUE;
}

int cuMemcpyDtoD(u64 to, u64 from, u64 size) {
    REQUIRE(to >= from + size || from >= to + size, INVALID_VALUE);
    return cuMemcpyHtoD(to, host(from), size);
}

int cuMemsetD8(u64 to, unsigned char byte, u64 size) {
    IN_CONTEXT;
    return is_busy = true, survives([&] { memset(host(to), byte, size); }) ? OK : INVALID_VALUE;
}

int cuModuleLoad(void **module, const char *path) {
    IN_CONTEXT;
    return (*module = dlopen(path, RTLD_NOW)) ? OK : INVALID_IMAGE;
}

int cuModuleLoadData(void **module, const char *image) {
    REQUIRE(!memcmp(image, "\177ELF", 4), INVALID_IMAGE);
    return cuModuleLoad(module, getenv("STANDIN_KERNELS"));
}

int cuModuleGetFunction(Function **function, void *module, const char *name) {
    IN_CONTEXT;
    *function = (Function *)dlsym(module, (std::string("standin_") + name).c_str());
    return *function ? OK : NOT_FOUND;
}

// On any stream but the default one, a kernel runs only when the whole context is waited for.
int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned depth, unsigned, void *stream, void **values,
                   void **) {
    IN_CONTEXT;
    REQUIRE(x && y && z && x < 1U << 31 && y < 65536 && z < 65536, INVALID_VALUE);
    REQUIRE(width * height * depth - 1 < 1024, INVALID_VALUE);
    Launch launch = {function, {}, {x, y, z, width, height, depth}};
    for (int i = 0; i < function->arity; i++) memcpy(&launch.values[i], values[i], 8);
    is_busy = true;
    stream ? on_other_streams.push_back(launch) : execute(launch);
    return OK;
}

int nvmlInitWithFlags(unsigned) { return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, u64 *device) {
    const int not_found = 6;
    return *device = 1, strcmp(uuid, "GPU-01010101-0101-0101-0101-010101010101") ? not_found : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(u64, unsigned *count, Holder *holders) {
    const int too_few = 7;
    Card card;
    const unsigned room = *count;
    *count = getenv("STANDIN_HIDES_PROCESSES") ? 0 : card.others.size();
    REQUIRE(*count <= room, too_few);
    for (unsigned i = 0; i < *count; i++) holders[i] = card.others[i];
    return OK;
}

int cuGetProcAddress_v2(const char *name, void **function, int, u64, int *status) {
    Dl_info self;
    dladdr((void *)standin_used, &self);
    // cuda-bindings 12.8 looks this very function up, by its name without a version.
    if (!strcmp(name, "cuGetProcAddress")) name = "cuGetProcAddress_v2";
    *function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
    if (status) *status = !*function;
    return OK;
}
}

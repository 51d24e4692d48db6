/* Redirects calls between ELF objects at run time.
 *
 * Slots that already hold a function's address are rewritten. So is the symbol that defines it,
 * which makes the loader bind later libraries and lazy slots to the replacement by itself:
 * hooking dlopen instead would change whose search path it uses. */
#include "linux_hooks.h"

#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#define OLD_VERSION 0x8000

typedef struct dl_phdr_info Object;

typedef struct {
    ElfW(Sym) * symbols;
    const char *names;
    const uint32_t *gnu_hash, *hash;
    const uint16_t *versions;
    const ElfW(Rela) * relocations[2];
    size_t relocation_bytes[2];
} Tables;

typedef struct {
    const Hook *hook;
    uintptr_t original;
    int error;
} Redirection;

static uintptr_t libc_start, libc_end;
static Object libc, allocator;

bool os_inside_libc(const void *code) {
    return (uintptr_t)code >= libc_start && (uintptr_t)code < libc_end;
}

const void *libc_code(size_t *size) {
    *size = libc_end - libc_start;
    return (void *)libc_start;
}

static const ElfW(Phdr) * segment_of(const Object *object, uint32_t type, uintptr_t address) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == type && address - start < segment->p_memsz) return segment;
    }
    return NULL;
}

bool is_inside_allocator(const void *code) {
    return segment_of(&allocator, PT_LOAD, (uintptr_t)code) != NULL;
}

static Tables tables_of(const Object *object) {
    Tables tables = {0};
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *entry = (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++) {
            /* glibc makes these addresses absolute; musl and the vDSO do not. */
            uintptr_t value = entry->d_un.d_ptr;
            void *address = (void *)(value < object->dlpi_addr ? value + object->dlpi_addr : value);
            switch (entry->d_tag) {
            case DT_SYMTAB: tables.symbols = address; break;
            case DT_STRTAB: tables.names = address; break;
            case DT_GNU_HASH: tables.gnu_hash = address; break;
            case DT_HASH: tables.hash = address; break;
            case DT_VERSYM: tables.versions = address; break;
            case DT_RELA: tables.relocations[0] = address; break;
            case DT_RELASZ: tables.relocation_bytes[0] = value; break;
            case DT_JMPREL: tables.relocations[1] = address; break;
            case DT_PLTRELSZ: tables.relocation_bytes[1] = value; break;
            }
        }
    }
    return tables;
}

/* The stretch of the symbol table that can hold `name`. */
static void symbol_range(const Tables *tables, const char *name, uint32_t *first, uint32_t *end) {
    *first = 0;
    *end = 0;
    if (!tables->gnu_hash) {
        if (tables->hash) *end = tables->hash[1];
        return;
    }
    uint32_t hash = 5381;
    for (; *name; name++) hash = hash * 33 + (unsigned char)*name;
    const uint32_t *header = tables->gnu_hash;
    const uint32_t *buckets = header + 4 + header[2] * (sizeof(ElfW(Addr)) / 4);
    const uint32_t *chains = buckets + header[0];
    if (header[0] == 0 || buckets[hash % header[0]] == 0) return;
    *first = *end = buckets[hash % header[0]];
    while (!(chains[(*end)++ - header[1]] & 1)) continue;
}

/* Pages that are writable only for now. Keeping them so between writes saves most system calls. */
static struct {
    uintptr_t start, end;
    int protection;
} unsealed;

static int seal_again(void) {
    size_t size = unsealed.end - unsealed.start;
    unsealed.end = unsealed.start;
    return !size || mprotect((void *)unsealed.start, size, unsealed.protection) == 0 ? 0 : errno;
}

static int unseal(const Object *object, uintptr_t slot) {
    uintptr_t page_size = (uintptr_t)getpagesize();
    const ElfW(Phdr) *loaded = segment_of(object, PT_LOAD, slot);
    if (!loaded) return EFAULT;
    /* The loader seals only the pages that end within that segment. */
    const ElfW(Phdr) *sealed = segment_of(object, PT_GNU_RELRO, slot | (page_size - 1));
    if (!sealed && loaded->p_flags & PF_W) return 0;
    int error = seal_again();
    if (error) return error;
    const ElfW(Phdr) *segment = sealed ? sealed : loaded;
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    unsealed.start = start & -page_size;
    unsealed.end = (start + segment->p_memsz + (sealed ? 0 : page_size - 1)) & -page_size;
    unsealed.protection = PROT_READ | (loaded->p_flags & PF_X ? PROT_EXEC : 0);
    size_t size = unsealed.end - unsealed.start;
    if (mprotect((void *)unsealed.start, size, unsealed.protection | PROT_WRITE) == 0) return 0;
    unsealed.end = unsealed.start;
    return errno;
}

static int overwrite(const Object *object, uintptr_t *slot, uintptr_t value) {
    bool writable = (uintptr_t)slot >= unsealed.start && (uintptr_t)slot < unsealed.end;
    int error = writable ? 0 : unseal(object, (uintptr_t)slot);
    if (!error) __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    return error;
}

typedef struct {
    Redirection *jobs;
    int count;
    uintptr_t lowest, highest; /* of the originals */
} Redirections;

static bool defines(const Tables *tables, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &tables->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           strcmp(tables->names + symbol->st_name, name) == 0;
}

/* An older version of the name is left alone if it is other code, with a contract of its own. */
static void redirect_definition(const Object *object, const Tables *tables, Redirection *job) {
    const Hook *hook = job->hook;
    uint32_t first, end;
    symbol_range(tables, hook->name, &first, &end);
    for (uint32_t i = first; i < end; i++)
        if (defines(tables, i, hook->name) &&
            !(tables->versions && tables->versions[i] & OLD_VERSION))
            job->original = object->dlpi_addr + tables->symbols[i].st_value;
    if (!job->original) return;
    if (hook->original) *hook->original = (void (*)(void))job->original;
    if (strcmp(hook->name, "malloc") == 0) allocator = *object;
    uintptr_t relative = (uintptr_t)hook->replacement - object->dlpi_addr;
    for (uint32_t i = first; i < end && !job->error; i++) {
        uintptr_t *value = (uintptr_t *)&tables->symbols[i].st_value;
        if (defines(tables, i, hook->name) && object->dlpi_addr + *value == job->original)
            job->error = overwrite(object, value, relative);
    }
}

/* Before glibc 2.34, it came in several files. */
static bool is_part_of_libc(const Object *object) {
    static const char *const names[] = {"/libpthread.so", "/librt.so", "/libutil.so",
                                        "/libresolv.so"};
    for (int i = 0; i < COUNT(names); i++)
        if (object->dlpi_name && strstr(object->dlpi_name, names[i])) return true;
    return segment_of(object, PT_LOAD, libc_start) != NULL;
}

/* The first object that defines a function is the one that counts, as for the loader. */
static int redirect_definitions(Object *object, size_t size, void *data) {
    (void)size;
    /* The vDSO defines getrandom too, but no object binds to it. */
    if (segment_of(object, PT_LOAD, getauxval(AT_SYSINFO_EHDR))) return 0;
    Redirections *all = data;
    Tables tables = tables_of(object);
    bool is_libc = is_part_of_libc(object);
    for (Redirection *job = all->jobs; job < all->jobs + all->count; job++) {
        if (job->original || (job->hook->original && !is_libc)) continue;
        redirect_definition(object, &tables, job);
        if (job->original && job->original < all->lowest) all->lowest = job->original;
        if (job->original > all->highest) all->highest = job->original;
    }
    return 0;
}

static int redirect_slots(Object *object, size_t size, void *data) {
    (void)size;
    if (segment_of(object, PT_LOAD, (uintptr_t)&libc_start)) return 0;
    const Redirections *all = data;
    Tables tables = tables_of(object);
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entries = tables.relocations[table];
        for (size_t i = 0; i < tables.relocation_bytes[table] / sizeof *entries; i++) {
            uintptr_t *slot = (uintptr_t *)(object->dlpi_addr + entries[i].r_offset);
            if (ELF64_R_SYM(entries[i].r_info) == 0 || (uintptr_t)slot % sizeof *slot) continue;
            if (*slot < all->lowest || *slot > all->highest) continue;
            for (Redirection *job = all->jobs; job < all->jobs + all->count; job++)
                if (job->original && *slot == job->original && !job->error)
                    job->error = overwrite(object, slot, (uintptr_t)job->hook->replacement);
        }
    }
    return 0;
}

static int find_libc(Object *object, size_t size, void *data) {
    (void)size, (void)data;
    const ElfW(Phdr) *code = segment_of(object, PT_LOAD, (uintptr_t)getpagesize);
    if (!code) return 0;
    libc = *object;
    libc_start = object->dlpi_addr + code->p_vaddr;
    libc_end = libc_start + code->p_memsz;
    return 1;
}

int redirect(const Hook *hooks, int count) {
    Redirection jobs[count];
    dl_iterate_phdr(find_libc, NULL);
    for (int i = 0; i < count; i++) jobs[i] = (Redirection){.hook = &hooks[i]};
    Redirections all = {jobs, count, UINTPTR_MAX, 0};
    dl_iterate_phdr(redirect_definitions, &all);
    dl_iterate_phdr(redirect_slots, &all);
    int error = seal_again();
    for (int i = 0; i < count; i++)
        if (jobs[i].error) return jobs[i].error;
    return error;
}

int redirect_in_libc_tables(void (*original)(void), void (*replacement)(void)) {
    int error = ENOTSUP;
    dl_iterate_phdr(find_libc, NULL);
    for (const ElfW(Phdr) *data = libc.dlpi_phdr; data < libc.dlpi_phdr + libc.dlpi_phnum; data++) {
        if (data->p_type != PT_LOAD || !(data->p_flags & PF_W)) continue;
        uintptr_t start = libc.dlpi_addr + data->p_vaddr;
        uintptr_t *slot = (uintptr_t *)(start & -sizeof *slot);
        for (; (uintptr_t)(slot + 1) <= start + data->p_filesz; slot++)
            if (*slot == (uintptr_t)original &&
                (error = overwrite(&libc, slot, (uintptr_t)replacement)))
                return error;
    }
    return error ? error : seal_again();
}

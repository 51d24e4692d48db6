/* Starts the core before `main`, from the environment that launch.py sets. */
#include "preload.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "descriptors.h"
#include "linux_hooks.h"
#include "start.h"

#define VARIABLE(name) getenv("LARGETENSOR_EXEC_" name)

static int64_t budget, threshold;
static char status_folder[PATH_MAX];
static int status_file = -1;
static Status *shared_status;

void preload_amend_settings(void) {
    if (!threshold) return;
    settings.transparent = settings.threshold == 0;
    settings.budget = settings.transparent ? budget : min64(budget, settings.budget);
    if (!settings.transparent) return;
    settings.threshold = threshold;
    settings.poison = 0;
}

/* The lock on the file tells the launcher that these counters are alive: it ends with the process
 * or at its next exec. Without the file, the process pages all the same. */
void preload_share_status(void) {
    static char path[sizeof status_folder + 8];
    if (!threshold) return;
    int file = descriptor_keep(mkostemp(strcat(strcpy(path, status_folder), "/XXXXXX"), O_CLOEXEC));
    if (file < 0) return;
    if (flock(file, LOCK_EX) != 0 || write(file, status, sizeof *status) != sizeof *status ||
        core_share_status(file) != 0) {
        descriptor_close(file);
        return;
    }
    status_file = file;
    shared_status = status;
}

static bool drop_status_file(void) {
    if (!shared_status) return false;
    core_unshare_status();
    munmap(shared_status, sizeof *shared_status);
    descriptor_close(status_file);
    shared_status = NULL;
    return true;
}

void preload_after_fork(void) {
    if (!drop_status_file()) return;
    status->inherited_bytes = status->peak_mocked_bytes = status->mocked_bytes;
    preload_share_status();
}

void preload_resign(void) {
    if (!threshold) return;
    drop_status_file();
    settings.threshold = threshold = status->frame_limit = 0;
    settings.transparent = settings.preloaded = false;
}

static int64_t number(const char *text) { return text ? strtoll(text, NULL, 10) : 0; }

__attribute__((constructor)) static void start_if_launched(void) {
    const char *folder = VARIABLE("STATUS"), *spill = VARIABLE("SPILL_FOLDER");
    const char *report = VARIABLE("MEMORY_REPORT"), *preloaded = getenv("LD_PRELOAD");
    const char *library = VARIABLE("LIBRARY");
    /* A program may drop the preload for its child, which then loads the core as any other does. */
    if (!folder || !library || !preloaded || !strstr(preloaded, library)) return;
    int saved_errno = errno;
    snprintf(status_folder, sizeof status_folder, "%s", folder);
    snprintf(settings.folder, sizeof settings.folder, "%s", spill ? spill : "");
    settings.spill_limit = number(VARIABLE("SPILL_LIMIT"));
    settings.preloaded = true;
    budget = number(VARIABLE("BUDGET"));
    threshold = number(VARIABLE("THRESHOLD"));

    int error = start_hooks();
    if (!error && report) error = install_memory_report_hooks(report);
    if (error) dprintf(STDERR_FILENO, "largetensor: cannot mock memory: %s\n", strerror(error));
    else preload_amend_settings();
    errno = saved_errno;
}

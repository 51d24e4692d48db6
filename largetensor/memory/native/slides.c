#include "slides.h"

#include <errno.h>

#include "os.h"

struct Slide {
    View content; /* from position 0; its form is null while the slide is free */
    int64_t size, file_offset;
    uint8_t *memory;
    bool is_rendered;
    uint8_t *window, *shown_at;
};

static Slide slides[SLIDES];
static int slide_file;
static bool can_move_pages;

void slides_open(uint8_t *memory, int file, int64_t file_offset) {
    slide_file = file;
    can_move_pages = os_move_pages(memory, NULL, os_page_size());
    for (int i = 0; i < SLIDES; i++)
        slides[i] = (Slide){.memory = memory + i * LONGEST_SLIDE,
                            .file_offset = file_offset + i * LONGEST_SLIDE};
}

/* The first multiple of a page, from `first`, at which `content` has the phase `wanted`, or -1. */
static int64_t find_phase(View content, int64_t wanted, int64_t first) {
    int64_t page = os_page_size();
    for (int64_t at = first; at + HUGE_CHUNK <= LONGEST_SLIDE; at += page)
        if ((content.shift + at) % content.form->period == wanted) return at;
    return -1;
}

Slide *slide_take(View content, int64_t room) {
    Slide *slide = slides;
    while (slide < slides + SLIDES && slide->content.form) slide++;
    if (!can_move_pages || slide == slides + SLIDES || !form_is_settled(content.form)) return NULL;
    int64_t cycle = find_phase(content, content.shift, os_page_size());
    if (cycle < 0 || HUGE_CHUNK + cycle > room) return NULL;
    slide->content = view_retain(content);
    slide->size = HUGE_CHUNK + cycle;
    status->frame_bytes += slide->size;
    return slide;
}

void slide_release(Slide *slide) {
    if (!slide) return;
    os_release_file_range(slide_file, slide->file_offset, slide->size);
    status->frame_bytes -= slide->size;
    form_release(slide->content.form);
    *slide = (Slide){.memory = slide->memory, .file_offset = slide->file_offset};
}

bool slide_has(const Slide *slide, View content) {
    return slide && slide->content.form == content.form &&
           find_phase(slide->content, content.shift, 0) >= 0;
}

static void map_whole(const Slide *slide, bool writable) {
    if (!os_map_frame(slide->memory, slide->size, writable, slide_file, slide->file_offset))
        core_stop(STOP_SYSTEM, errno);
}

/* Mapping a window's small pages afresh would cost nearly as much as refilling a frame. */
static void move_window(uint8_t *from, uint8_t *to) {
    if (!os_move_pages(from, to, HUGE_CHUNK)) core_stop(STOP_SYSTEM, errno);
}

void slide_show(Slide *slide, View content, uint8_t *address) {
    if (!slide->is_rendered) {
        map_whole(slide, true);
        view_render(slide->content, 0, slide->memory, slide->size);
        map_whole(slide, false);
        slide->is_rendered = true;
    }
    slide->window = slide->memory + find_phase(slide->content, content.shift, 0);
    move_window(slide->window, slide->shown_at = address);
}

bool slide_is_showing(const Slide *slide) { return slide && slide->shown_at; }

void slide_withdraw(Slide *slide) {
    if (!slide_is_showing(slide)) return;
    move_window(slide->shown_at, slide->window);
    slide->shown_at = NULL;
}

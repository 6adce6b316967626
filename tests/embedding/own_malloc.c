/* An allocator with the least that a replacement of glibc's needs: no malloc_usable_size. */
#include <stddef.h>
#include <string.h>

void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

/* It lies just before a block. glibc would take the last word for a size, and read that far on. */
struct header {
    void *start;
    size_t bytes;
    size_t tag;
};

void *aligned_alloc(size_t alignment, size_t bytes) {
    size_t lead = alignment < 32 ? 32 : alignment;
    char *start = __libc_memalign(alignment, lead + bytes);
    if (!start) return NULL;
    ((struct header *)(start + lead))[-1] = (struct header){start, bytes, (size_t)1 << 60};
    return start + lead;
}

int posix_memalign(void **place, size_t alignment, size_t bytes) {
    *place = aligned_alloc(alignment, bytes);
    return !*place;
}

void *malloc(size_t bytes) { return aligned_alloc(16, bytes); }

void free(void *block) {
    if (block) __libc_free(((struct header *)block)[-1].start);
}

void *calloc(size_t count, size_t bytes) {
    void *block = aligned_alloc(16, count * bytes);
    return block ? memset(block, 0, count * bytes) : NULL;
}

void *realloc(void *old, size_t bytes) {
    void *block = aligned_alloc(16, bytes);
    if (block && old) {
        size_t held = ((struct header *)old)[-1].bytes;
        memcpy(block, old, held < bytes ? held : bytes);
        free(old);
    }
    return block;
}

/* What the parts of the mode `bounds` share.
 *
 * All of its memory lies in one reserved range of addresses, the arena. A *region* is a run of pages there, with
 * unmapped pages on both sides. It holds one *guarded* block, which ends or starts with it, or many small blocks.
 * A *canary* is a few known bytes beside a block, where no unmapped page could be put.
 */
#include "probe.h"

enum { PAGE_SHIFT = 21, PAGE = 1 << PAGE_SHIFT, GUARD_PAGES = 8 };
enum { ARENA_PAGES = 1 << 19 }; /* 1 TiB */
enum { SMALL_MARGIN = 256 }; /* on each side of a block that is not guarded */
enum { MOST_DEVICES = 64, ILLEGAL_ADDRESS = 700 };

typedef struct Block {
    struct Region *region;
    uint64_t address, original; /* what the program has, and what its allocator gave */
    size_t size;
    unsigned canary_before, canary_after; /* in bytes */
    int is_freed;
    const char *origin; /* where it was allocated, if that is known */
    struct Block *next; /* in the queue of freed blocks that it is in */
} Block;

typedef struct Region {
    uint64_t start;
    size_t size, slot; /* each block has `slot` bytes of it */
    int device, is_mapped;
    struct Region *next;
    Block blocks[];
} Region;

static inline int is_guarded(const Block *block) { return block->region->slot == block->region->size; }

/* regions.c */

extern uint64_t arena;
extern Region *regions;
Region *new_region(int device, size_t size, size_t slot); /* not yet mapped; NULL if the arena is full */
int map_region(Region *region);                           /* whether it could */
void unmap_region(Region *region);
size_t mapped_bytes(int device);
Block *block_near(uint64_t address); /* the one whose slot or unmapped neighbourhood holds it; or NULL */
Block *block_at(uint64_t address);   /* the one that holds it, even if it has been freed; or NULL */

/* heap.c */

Block *block_for(int device, size_t size); /* not yet placed in its slot; NULL if there is no room */
void free_block(Block *block);
void check_heap(int device); /* waits for the device, checks every canary, and gives back spare memory */

/* canaries.c */

void write_canaries(const Block *block, void *stream);
/* Reports the first that is damaged, of the blocks from `queue` on or else of all. The device must be idle. */
void check_canaries(int device, Block *queue, const char *kernel);

/* bounds.c */

extern pthread_mutex_t bounds_lock;
int wait_for_device(void); /* gives the error, and reports a fault */
int current_device(void);  /* -1 with no context */

/* pinpoint.c: these do nothing unless that instrument is on. */

const char *allocation_origin(const Allocation *allocation);
void publish_bounds(const Block *block);
void report_stray(const char *kernel, const char *site, uint64_t address, const Block *block);

// Linked with jemalloc, which reads its options from this variable. Compiling a large schedule
// spends a third of its time on page faults and TLB misses unless the pages are large.
//
// It has one arena, since jemalloc crashes if memory runs out as it makes another for a new thread.

// NOLINTNEXTLINE(readability-identifier-naming): the name is jemalloc's.
extern "C" const char *const malloc_conf = "thp:always,narenas:1";

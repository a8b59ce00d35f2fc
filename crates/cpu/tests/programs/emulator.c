/* Runs aarch64 kernels for a test on another processor, under qemu-user. It answers requests on standard input until
 * that ends. Every number is a 64-bit word.
 *
 * A request is: the size of the code, and the code; the entry point's offset; the frame's size; three bounds; the number
 * of regions, and for each its size and contents; the number of arguments, and for each its region and its offset.
 * The answer is the contents of each region afterwards. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BOUNDS = 3, POISON = 0xA5 };

/* Memory that ends at a page that faults. */
struct block {
  char *mapping, *start;
  size_t mapped, size;
};

static void require(int condition, const char *what) {
  if (!condition) {
    fprintf(stderr, "emulator: %s\n", what);
    exit(1);
  }
}

static void receive(void *to, size_t size) { require(fread(to, 1, size, stdin) == size, "a request is cut short"); }

static uint64_t word(void) {
  uint64_t value;
  receive(&value, sizeof value);
  return value;
}

static struct block allocate(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE), end = (size + page - 1) / page * page + page;
  char *mapping = mmap(NULL, end + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED && mprotect(mapping + end, page, PROT_NONE) == 0, "cannot map memory");
  memset(mapping, POISON, end);
  return (struct block){mapping, mapping + end - size, end + page, size};
}

static void release(struct block block) {
  for (int before = 1; before <= 64; before++) {
    require((unsigned char)block.start[-before] == POISON, "a write left its buffer");
  }
  munmap(block.mapping, block.mapped);
}

static void serve(size_t code_size) {
  struct block code = allocate(code_size);
  receive(code.start, code.size);
  require(mprotect(code.mapping, code.start + code.size - code.mapping, PROT_READ | PROT_EXEC) == 0, "cannot run code");
  __builtin___clear_cache(code.start, code.start + code.size);
  void (*entry)(void *) = (void (*)(void *))(code.start + word());

  struct block frame = allocate(word());
  uint64_t *words = (uint64_t *)frame.start;
  receive(words, BOUNDS * sizeof *words);
  size_t count = word();
  struct block *regions = calloc(count + 1, sizeof *regions);
  for (size_t at = 0; at < count; at++) {
    regions[at] = allocate(word());
    receive(regions[at].start, regions[at].size);
  }
  for (size_t at = 0, arguments = word(); at < arguments; at++) {
    char *region = regions[word()].start;
    words[BOUNDS + at] = (uint64_t)(region + word());
  }

  entry(words);

  for (size_t at = 0; at < count; at++) {
    fwrite(regions[at].start, 1, regions[at].size, stdout);
    release(regions[at]);
  }
  fflush(stdout);
  free(regions);
  release(frame);
  release(code);
}

int main(void) {
  for (uint64_t code_size; fread(&code_size, sizeof code_size, 1, stdin) == 1;) serve(code_size);
}

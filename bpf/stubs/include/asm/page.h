/* For macros of bcc that are never expanded here. */
#define PAGE_SIZE 4096

/* A shared library that is not a plugin. */
__attribute__((visibility("default"))) int unrelated(void) { return 0; }

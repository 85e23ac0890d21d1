/* A shared library that is not a plugin. */
__attribute__((visibility("default"))) int something_else(void) { return 0; }

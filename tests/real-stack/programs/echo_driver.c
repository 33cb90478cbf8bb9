// A driver whose cuInit returns its argument.
int cuInit(unsigned flags) { return flags; }

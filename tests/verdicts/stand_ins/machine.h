/* The one card, and the driver, that the test describes in environment variables. */

#include <stdio.h>
#include <stdlib.h>

static inline const char *setting(const char *name) {
    const char *value = getenv(name);
    if (!value) {
        fprintf(stderr, "stand-in: %s is not set\n", name);
        abort();
    }
    return value;
}

static inline const char *card_name(void) { return setting("STAND_IN_CARD"); }

static inline int card_major(void) { return atoi(setting("STAND_IN_MAJOR")); }

static inline int card_minor(void) { return atoi(setting("STAND_IN_MINOR")); }

static inline const char *driver_version(void) { return setting("STAND_IN_DRIVER"); }

/* The newest CUDA release that the driver supports: 12040 for 12.4. */
static inline int driver_level(void) { return atoi(setting("STAND_IN_LEVEL")); }

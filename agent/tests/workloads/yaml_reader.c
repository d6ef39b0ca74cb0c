/* Parses a YAML file with libyaml for each line of input, under a seccomp filter that kills it
 * for any system call that it does not make itself. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <yaml.h>

#define ALLOW(call) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static int confine(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(openat), ALLOW(close), ALLOW(fstat), ALLOW(newfstatat),
        ALLOW(brk), ALLOW(getrandom), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/* Returns 0, or -1 if the file is missing or wrong. */
__attribute__((noipa)) int load_settings(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return -1;
    yaml_parser_t parser;
    yaml_event_t event;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_file(&parser, file);
    int is_good, is_over = 0;
    while (!is_over && (is_good = yaml_parser_parse(&parser, &event))) {
        is_over = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    fclose(file);
    return is_good ? 0 : -1;
}

int main(void) {
    char path[256];
    if (confine()) return 1;
    while (scanf("%255s", path) == 1) {
        puts(load_settings(path) ? "failed" : "ok");
        fflush(stdout);
    }
    return 0;
}

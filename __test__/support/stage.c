// Sets the stage for the tests. Each step changes this process, in the order given, and then the command runs.
//
//   stage [lab] [bind FROM TO] [user ID] [withhold WHAT]... -- COMMAND...
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// These have one number on every architecture, and old headers lack them.
enum { OPEN_TREE = 428, FSPICK = 433, CLONE3 = 435, PIDFD_GETFD = 438, MOUNT_SETATTR = 442, LANDLOCK = 444 };

static int must(int result, const char *step) {
  if (result >= 0) return result;
  fprintf(stderr, "stage: cannot %s: %s\n", step, strerror(errno));
  exit(99);
}

static void put(const char *path, const char *format, int inner, int outer) {
  int file = must(open(path, O_WRONLY), path);
  must(dprintf(file, format, inner, outer), path);
  close(file);
}

static void become_in_new_user_namespace(int id) {
  int uid = geteuid(), gid = getegid();
  must(unshare(CLONE_NEWUSER), "make a user namespace");
  put("/proc/self/setgroups", "deny", 0, 0);
  put("/proc/self/uid_map", "%d %d 1", id, uid);
  put("/proc/self/gid_map", "%d %d 1", id, gid);
}

// A network that has only loopback. An address on loopback makes its whole subnet local.
static void enter_lab(void) {
  if (geteuid() != 0) become_in_new_user_namespace(0);
  must(unshare(CLONE_NEWNET | CLONE_NEWNS), "make a network namespace");
  must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
  int control = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket");
  struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP}, alias = {.ifr_name = "lo:lab"};
  must(ioctl(control, SIOCSIFFLAGS, &up), "bring loopback up");
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("192.0.2.1")};
  memcpy(&alias.ifr_addr, &address, sizeof address);
  must(ioctl(control, SIOCSIFADDR, &alias), "add 192.0.2.0/24");
}

static void become(int id) {
  // The root of a user namespace with one user has nobody else to turn into.
  if (setgroups(0, NULL) < 0) return become_in_new_user_namespace(id);
  must(setgid(id), "change group");
  must(setuid(id), "change user");
}

static struct sock_filter program[128] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
static unsigned short length = 1;
#define EMIT(step) (program[length++] = (struct sock_filter)step)

static void refuse(int call, int error) {
  EMIT(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
  EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error));
}

static void refuse_mounting(int error) {
  int calls[] = {SYS_mount, SYS_umount2, SYS_pivot_root, MOUNT_SETATTR};
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) refuse(calls[i], error);
  for (int call = OPEN_TREE; call <= FSPICK; call++) refuse(call, error);
}

static void refuse_namespaces(void) {
  refuse(SYS_unshare, EPERM);
  refuse(SYS_setns, EPERM);
  refuse(CLONE3, ENOSYS);
  EMIT(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3));
  EMIT(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])));
  EMIT(BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID, 0, 1));
  EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
}

static void withhold(const char *what) {
  int takes_listener = !strcmp(what, "listener");
  length = 1;
  if (!strcmp(what, "container")) {
    refuse_mounting(EPERM);
    refuse(PIDFD_GETFD, EPERM);
    refuse_namespaces();
  } else if (!strcmp(what, "ubuntu")) {
    // AppArmor there grants the user namespace, and then no privilege in it.
    refuse_mounting(EACCES);
  } else if (!strcmp(what, "landlock")) {
    for (int call = LANDLOCK; call < LANDLOCK + 3; call++) refuse(call, ENOSYS);
  } else if (!strcmp(what, "scheduling")) {
    // As systemd's SystemCallFilter=~@resources does.
    EMIT(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1));
    EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  } else if (!takes_listener) {
    errno = EINVAL;
    must(-1, what);
  }
  EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up new privileges");
  int flags = takes_listener ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
  must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){length, program}), "add a filter");

  // The listener counts as taken only while it is open, so this process stays behind and holds it.
  if (takes_listener && must(fork(), "fork") > 0) {
    int status;
    must(wait(&status), "wait");
    exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  }
}

int main(int count, char **word) {
  (void)count;
  for (word++; *word && strcmp(*word, "--"); word++) {
    if (!strcmp(*word, "lab")) {
      enter_lab();
    } else if (!strcmp(*word, "bind")) {
      must(mount(word[1], word[2], NULL, MS_BIND | MS_REC, NULL), word[2]);
      word += 2;
    } else if (!strcmp(*word, "user")) {
      become(atoi(*++word));
    } else if (!strcmp(*word, "withhold")) {
      withhold(*++word);
    } else {
      errno = EINVAL;
      must(-1, *word);
    }
  }
  return must(execvp(word[1], word + 1), word[1]);
}

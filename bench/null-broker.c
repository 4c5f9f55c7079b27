// `null-broker PROGRAM…` makes a program's calls that create or remove a name for it, and checks nothing.
// It confines nothing either. It shows roughly what a broker costs on this machine before it has judged a path.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// Older headers lack these.
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

static int listener;
static pthread_barrier_t ready;

// Paths are short in the benchmark, so one read holds each.
static int make_call(const struct seccomp_notif *call, int proc) {
  const __u64 *arguments = call->data.args;
  char given[256] = {0}, path[320];
  struct iovec ours = {given, sizeof given - 1}, theirs = {(void *)arguments[1], sizeof given - 1};
  if (process_vm_readv(call->pid, &ours, 1, &theirs, 1, 0) < 0) return -1;

  if (given[0] == '/') snprintf(path, sizeof path, "%s", given);
  else if ((int)arguments[0] == AT_FDCWD) snprintf(path, sizeof path, "%u/cwd/%s", call->pid, given);
  else snprintf(path, sizeof path, "%u/fd/%d/%s", call->pid, (int)arguments[0], given);
  return syscall(call->data.nr, proc, path, arguments[2], arguments[3]);
}

static void *serve(void *unused) {
  int proc = open("/proc", O_PATH | O_CLOEXEC);
  pthread_barrier_wait(&ready);
  for (;;) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) continue;
    int result = make_call(&call, proc);
    if (result >= 0 && call.data.nr == SYS_openat) {
      struct seccomp_notif_addfd file = {call.id, SECCOMP_ADDFD_FLAG_SEND, result, 0, call.data.args[2] & O_CLOEXEC};
      ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &file);
      close(result);
    } else {
      struct seccomp_notif_resp answer = {.id = call.id, .error = result < 0 ? -errno : 0};
      ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
  }
  return unused;
}

int main(int count, char **words) {
  if (count < 2) errx(2, "usage: null-broker PROGRAM…");
  struct sock_filter steps[] = {
      LOAD(nr),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mkdirat, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unlinkat, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
      LOAD(args[2]),
      BPF_JUMP(BPF_JMP | BPF_JSET, O_CREAT, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};

  // The thread comes first, so that the filter does not apply to it.
  pthread_t broker;
  pthread_barrier_init(&ready, NULL, 2);
  if (pthread_create(&broker, NULL, serve, NULL) != 0) errx(1, "cannot start the broker");
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
  if (listener < 0) err(1, "cannot install the filter");
  ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
  pthread_barrier_wait(&ready);

  pid_t child;
  int status;
  if (posix_spawnp(&child, words[1], NULL, NULL, words + 1, environ) != 0) errx(1, "cannot run %s", words[1]);
  return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

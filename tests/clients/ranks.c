/* Each rank writes a line about itself to rank-N. With an argument, it then waits for KILL. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns the rank's host, from the environment of its parent, MPICH's proxy. The rank's own
 * variables would be wrong, because mpiexec copies its variables over them. */
static const char *proxy_host(void) {
  static const char prefix[] = "CB_EXEC_HOST=";
  char path[64], *entry = NULL;
  size_t size = 0;
  snprintf(path, sizeof path, "/proc/%d/environ", getppid());
  FILE *variables = fopen(path, "r");
  while (variables && getdelim(&entry, &size, '\0', variables) > 0)
    if (strncmp(entry, prefix, strlen(prefix)) == 0) return entry + strlen(prefix);
  return "unknown";
}

int main(int argc, char **argv) {
  int rank, size, sum;
  char path[32];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  signal(SIGINT, SIG_IGN);
  signal(SIGTERM, SIG_IGN);

  snprintf(path, sizeof path, "rank-%d", rank);
  FILE *report = fopen(path, "w");
  if (!report) MPI_Abort(MPI_COMM_WORLD, 1);
  fprintf(report, "{\"size\": %d, \"sum\": %d, \"host\": \"%s\", \"pid\": %d, \"proxy\": %d}\n",
          size, sum, proxy_host(), getpid(), getppid());
  fclose(report);

  if (argc > 1) sleep(600);
  return MPI_Finalize();
}

// Runs a plan on several threads. `tables.py` writes the structs, as rows of 64-bit integers.
//
// A group of runs has a queue of tasks, which goes through the stages of one step after another. A thread takes a group
// that nobody has, and works through its queue alone. When none is left, it joins the queue of another thread.
#include <sched.h>
#include <stdatomic.h>

#include "vectors.h"

enum { MOST_AXES = 6 };
// What an operand's offset counts from. The higher numbers are the graph's inputs.
enum { ABSOLUTE, THREAD, GROUP, MEMBER, INPUTS };

typedef struct {
  Index base, offset, per_step, per_unit, type, item_size, stride[MOST_AXES];
} Operand;

// The kernel has the last axes, and is called for each index of the `outer` ones. A task takes some units of the
// `split` axis, whose size is given for one unit.
typedef struct {
  Kernel *kernel;
  Index first_operand, operands, outer, split, size[MOST_AXES];
} Instruction;

// It may start once that many of its step's tasks have ended, which are those of the earlier stages.
typedef struct {
  Index first_instruction, instructions, first_unit, units, member, after;
} Task;

typedef struct {
  const Task *task;
  Index tasks;
  const Instruction *instruction;
  const Operand *operand;
} Plan;

// Each counter has a cache line of its own.
typedef struct {
  _Atomic Index owner, workers, unused[6], taken, more_unused[7], ended, still_more_unused[7];
} Queue;

typedef struct {
  const Plan *const *plan;  // for each step
  Index steps, first_step, groups, members, inputs, most_workers;
  char *const *input;   // [groups][members][inputs]
  char *const *memory;  // for each thread: its own, that of the group that it owns, and that of the first member
  Index member_bytes;
  Queue *queue;
} Job;

static void for_outer_axes(const Instruction *instruction, const Operand *operand, const Index *size, Array *array,
                           Index axis) {
  if (axis == instruction->outer) {
    instruction->kernel(size + axis, array);
    return;
  }
  for (Index index = 0; index < size[axis]; index++) {
    for_outer_axes(instruction, operand, size, array, axis + 1);
    Index move = index + 1 < size[axis] ? 1 : -index;
    for (Index i = 0; i < instruction->operands; i++)
      array[i].data = (char *)array[i].data + move * operand[i].stride[axis] * operand[i].item_size;
  }
}

static void perform(const Plan *plan, const Task *task, char *const *base, char *const *input, Index step) {
  for (Index number = 0; number < task->instructions; number++) {
    const Instruction *instruction = plan->instruction + task->first_instruction + number;
    const Operand *operand = plan->operand + instruction->first_operand;
    Index size[MOST_AXES];
    memcpy(size, instruction->size, sizeof size);
    size[instruction->split] *= task->units;
    Array array[instruction->operands];
    for (Index i = 0; i < instruction->operands; i++) {
      const Operand *each = &operand[i];
      Index start = (Index)(each->base < INPUTS ? base[each->base] : input[each->base - INPUTS]);
      start += each->offset + step * each->per_step + task->first_unit * each->per_unit;
      array[i] = (Array){(void *)start, each->stride + instruction->outer, each->type};
    }
    for_outer_axes(instruction, operand, size, array, 0);
  }
}

// A wait is usually a few microseconds. A longer one means that the other thread has no core, so it gets this one.
static void wait_for(_Atomic Index *counter, Index value) {
  for (int spins = 0; atomic_load_explicit(counter, memory_order_acquire) < value; spins++)
    if (spins < 1000) idle();
    else sched_yield();
}

static void work_through(const Job *job, Index group, Index thread) {
  Queue *queue = &job->queue[group];
  char *const *owners = job->memory + 3 * (queue->owner - 1);
  for (Index step = 0, earlier = 0;;) {
    Index ticket = queue->taken++;
    for (; step < job->steps && ticket >= earlier + job->plan[step]->tasks; step++) earlier += job->plan[step]->tasks;
    if (step == job->steps) return;
    const Task *task = &job->plan[step]->task[ticket - earlier];
    char *base[INPUTS] = {0, job->memory[3 * thread], owners[1], owners[2] + task->member * job->member_bytes};
    wait_for(&queue->ended, earlier + task->after);
    perform(job->plan[step], task, base, job->input + (group * job->members + task->member) * job->inputs,
            job->first_step + step);
    queue->ended++;
  }
}

// The unfinished group with the fewest workers, or −1 if none can use another.
static Index group_to_join(const Job *job, Index tasks) {
  Index best = -1, fewest = job->most_workers;
  for (Index group = 0; group < job->groups; group++) {
    Index workers = job->queue[group].workers;
    if (job->queue[group].taken < tasks && workers < fewest) best = group, fewest = workers;
  }
  return best;
}

// Each thread calls this, with its number. The job is done when all have returned.
__attribute__((visibility("default"))) void work(const Job *job, Index thread) {
  unsigned before = flush_subnormals();
  Index tasks = 0;
  for (Index step = 0; step < job->steps; step++) tasks += job->plan[step]->tasks;
  // Only the first threads have memory for a group. Nobody joins a queue until all have an owner, so that memory is
  // never in use by a helper when its owner goes on to another group.
  for (Index group = 0; group < job->groups; group++) {
    Index nobody = 0;
    if (thread >= job->groups) wait_for(&job->queue[group].owner, 1);
    else if (atomic_compare_exchange_strong(&job->queue[group].owner, &nobody, thread + 1)) {
      job->queue[group].workers++;
      work_through(job, group, thread);
    }
  }
  for (Index group; (group = group_to_join(job, tasks)) >= 0;) {
    job->queue[group].workers++;
    work_through(job, group, thread);
  }
  restore_subnormals(before);
}

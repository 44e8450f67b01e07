import {
  Cause,
  type CodeServiceDefinition,
  type Kernel,
  RunCodeRequest,
  type RunCodeResponse,
} from '../../shared/api.js';
import { CODE_LIMITS, tooManyKernels } from '../../shared/code-limits.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { CellEnd, CellStart } from '../../shared/node-protocol.js';
import { checkEnv, checkOptionalPath, checkOptionalText, checkText } from '../checks.js';
import type { Computer } from '../computers/computer.js';
import type { OpenTurn } from '../computers/open-turn.js';
import { variablesOf } from '../computers/settings.js';
import type { Core } from '../core.js';
import { explainCellEnd, explainLostKernel } from '../explanations/kernels.js';
import type { KernelRow } from '../store/rows.js';
import type { Served } from './gate.js';
import { checkTimeout } from './process-service.js';

interface Target {
  computerId: string;
  kernelId: string;
}

/** A computer's row remembers its kernels, so that a loss can be told even after the computer has left its node. */
export function codeService(core: Core): Served<CodeServiceDefinition> {
  const { agents, turns, registry, workers, access } = core;
  const openCalls = new WeakMap<Computer, Set<{ kernelId: string; begun: boolean }>>();

  const kernelOf = ({ row }: Computer, kernelId: string): KernelRow | undefined =>
    row.kernels?.find(({ id }) => id === kernelId);

  const shown = (computer: Computer, { id, cwd }: Pick<KernelRow, 'id' | 'cwd'>): Kernel => ({
    id,
    cwd,
    busy: [...(openCalls.get(computer) ?? [])].some(({ kernelId, begun }) => begun && kernelId === id),
  });

  /** `edit` gives what is to be remembered of the kernel, or nothing. */
  const remember = (computer: Computer, id: string, edit: (was?: KernelRow) => KernelRow | undefined): Promise<void> =>
    workers.run(computer, (worker) =>
      worker.change((change) => {
        if (computer.discarded) return;
        const all = new Map(change.computer.kernels?.map((each) => [each.id, each]));
        const kernel = edit(all.get(id));
        if (kernel) all.set(id, kernel);
        else all.delete(id);
        change.update({ kernels: all.size > 0 ? [...all.values()] : undefined });
      }),
    );

  /** So that a later call is not told of the loss. A newer kernel of the same id is left alone. */
  const noteTold = (computer: Computer, id: string, processId?: string): Promise<void> =>
    remember(computer, id, (was) => (was && was.processId === processId ? { ...was, processId: '' } : was));

  async function* run(
    computer: Computer,
    request: RunCodeRequest,
    signal: AbortSignal,
    turn?: OpenTurn,
    startOnly = false,
  ): AsyncGenerator<RunCodeResponse> {
    const { kernelId: id } = request;
    const known = kernelOf(computer, id);
    const cwd = startOnly ? request.cwd || (known?.cwd ?? '') : (known?.cwd ?? request.cwd);
    if (!known && (computer.row.kernels?.length ?? 0) >= CODE_LIMITS.kernelsPerComputer) throw tooManyKernels();
    const calls = openCalls.get(computer) ?? new Set();
    if (calls.size >= CODE_LIMITS.callsPerComputer)
      throw new CasuloError(
        'LIMIT_EXCEEDED',
        `The computer has ${calls.size} calls to its kernels open. Wait for some.`,
      );
    const call = { kernelId: id, begun: false };
    openCalls.set(computer, calls.add(call));
    const release = access.hold(computer, turn);
    let runningId = known?.processId;

    async function* begin({ processId, earlier }: CellStart): AsyncGenerator<RunCodeResponse> {
      call.begun = !startOnly;
      runningId = processId;
      if (processId === known?.processId) return;
      const lost = !!known?.processId;
      const started = { id, cwd, processId, boot: computer.row.boot };
      // A start runs no code, so it leaves the telling to the next call that does.
      await remember(computer, id, () => (lost && startOnly ? { ...known, cwd } : started));
      if (!lost || startOnly) return;
      yield { event: { $case: 'restarted', value: explainLostKernel(computer.row, known.boot, earlier) } };
    }

    async function finish(end: CellEnd): Promise<RunCodeResponse> {
      // Whoever hears this must find the turn and the computer already changed by it.
      if (end.death ?? end.explanation?.memoryKill)
        await workers.run(computer, (worker) => worker.orLater(worker.refresh()));
      if (end.death && call.begun) await noteTold(computer, id, runningId);
      if (call.begun && !turn?.busy) await workers.noteChange(computer);
      const explanation = explainCellEnd(computer.row.locale, end);
      return { event: { $case: 'end', value: { explanation, kernelLost: !!end.death, count: end.count } } };
    }

    try {
      const { kernels } = await access.wake(computer);
      const variables = variablesOf(agents.of(computer.row), computer.row);
      const cell = { call: { ...request, cwd }, variables, knownProcessId: known?.processId, startOnly };
      for await (const { event } of kernels.runCell(cell, { signal })) {
        if (event?.$case === 'began') yield* begin(event.value);
        else if (event) yield event.$case === 'end' ? await finish(event.value) : event.value;
      }
    } catch (error) {
      throw hasReason(error, 'UNSUPPORTED') && !computer.node.capacity.runsCode ? oldNode(computer) : error;
    } finally {
      calls.delete(call);
      release();
    }
  }

  async function stop(computer: Computer, request: Target, signal: AbortSignal): Promise<boolean> {
    if (!computer.node.capacity.runsCode && !kernelOf(computer, request.kernelId)) return false;
    return (await access.call(request.computerId, ({ kernels }) => kernels.stop(request, { signal }))).wasRunning;
  }

  return {
    async *runCode(request, signal, { tenant }) {
      checkRunCode(request);
      const turn = request.turnId ? await turns.signalWork(tenant, request.turnId, request.computerId) : undefined;
      yield* run(await registry.usable(request.computerId), request, signal, turn);
    },

    async interruptKernel(request, signal) {
      checkTarget(request);
      const computer = await registry.usable(request.computerId);
      if (shown(computer, { id: request.kernelId, cwd: '' }).busy)
        await access.call(request.computerId, ({ kernels }) => kernels.interrupt(request, { signal }));
      else if (request.kernelId && !kernelOf(computer, request.kernelId)) throw noKernel(request);
      return {};
    },

    async startKernel(request, signal) {
      checkTarget(request);
      checkOptionalPath('cwd', request.cwd);
      const { computerId, kernelId, cwd, restart } = request;
      const computer = await registry.usable(computerId);
      if (restart) {
        await stop(computer, request, signal);
        await noteTold(computer, kernelId, kernelOf(computer, kernelId)?.processId);
      }
      const call = RunCodeRequest.fromPartial({ computerId, kernelId, cwd });
      for await (const { event } of run(computer, call, signal, undefined, true)) {
        const { cause = Cause.COMPLETED, message = '' } = (event?.$case === 'end' && event.value.explanation) || {};
        if (cause !== Cause.COMPLETED) throw new CasuloError('KERNEL_FAILED', message);
      }
      return { kernel: shown(computer, kernelOf(computer, kernelId) ?? { id: kernelId, cwd }) };
    },

    async stopKernel(request, signal) {
      checkTarget(request);
      const computer = await registry.usable(request.computerId);
      const known = kernelOf(computer, request.kernelId);
      if (!(await stop(computer, request, signal)) && !known && request.kernelId) throw noKernel(request);
      await remember(computer, request.kernelId, () => undefined);
      return {};
    },

    async listKernels({ computerId }) {
      const computer = await registry.usable(checkText('computer_id', computerId));
      return { kernels: (computer.row.kernels ?? []).map((kernel) => shown(computer, kernel)) };
    },
  };
}

function noKernel({ kernelId }: Target): CasuloError {
  return new CasuloError('KERNEL_NOT_FOUND', `The computer has no kernel ${quoted(kernelId)}.`);
}

function oldNode({ node }: Computer): CasuloError {
  return new CasuloError(
    'UNSUPPORTED',
    `The node ${node.id} runs a node agent from before the code interpreter. Upgrade it.`,
  );
}

function checkTarget({ computerId, kernelId }: Target): void {
  checkText('computer_id', computerId);
  checkOptionalText('kernel_id', kernelId);
}

function checkRunCode(request: RunCodeRequest): void {
  checkTarget(request);
  checkOptionalText('turn_id', request.turnId);
  if (request.code) checkText('code', request.code, LIMITS.commandBytes);
  checkOptionalPath('cwd', request.cwd);
  checkEnv('env', request.env);
  checkTimeout(request.timeout);
}

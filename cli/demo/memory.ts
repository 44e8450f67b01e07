import { Cause, type Command, type Turn } from '../../client/index.js';
import { sizeNamed } from '../../shared/sizes.js';
import { formatMemory, GIB, MIB } from '../../shared/units.js';
import { say } from '../output.js';
import type { Stage } from './stage.js';

const BUILD_STEPS = 29;

const holder = (bytes: number): string =>
  `python3 -c "import time; held = b'x' * ${bytes}; print('holding', flush=True); time.sleep(600)"`;

const build = (bytes: number): string => `import time
parts = []
for step in range(${BUILD_STEPS}):
    parts.append(b"x" * ${Math.round(bytes / BUILD_STEPS)})
    time.sleep(0.12)
print("build finished")
`;

export async function memoryScene(stage: Stage): Promise<void> {
  const { casulo } = stage;
  // A small host plays the same scene at an eighth of the scale.
  const size = sizeNamed(stage.nodeMemoryBytes >= 6 * GIB ? '2cpu-4gb' : '1cpu-512mb');
  const scale = size.memoryBytes / (4 * GIB);
  const [heldBytes, buildBytes] = [1500 * MIB * scale, 2900 * MIB * scale];
  stage.scene('2. The build that died in silence');
  stage.tell(
    `A computer of size ${size.name} already holds ${formatMemory(heldBytes)} of other work. ` +
      `Its agent starts a build that needs ${formatMemory(buildBytes)}.`,
  );
  await casulo.api.agents.putAgent({ agent: { id: 'builder', size: size.name } });
  stage.shows = ({ type }) => type.startsWith('memory.') || type === 'computer.resized';

  async function prepare(turn: Turn): Promise<Command> {
    await turn.writeFile('build.py', build(buildBytes));
    const other = await turn.spawn(holder(heldBytes), { background: true });
    await other.bytes().next();
    other.detach();
    stage.moment('$ python3 build.py');
    return other;
  }

  await casulo.turn({ agentId: 'builder', conversationId: 'build' }, async (turn) => {
    await prepare(turn);
    const { explanation } = await turn.exec('python3 build.py');
    stage.expect(explanation.cause === Cause.OUT_OF_MEMORY, `the build ended with "${explanation.message}"`);
    await stage.awaitEvent(({ type }) => type === 'memory.exhausted');
    say();
    stage.tell('Only the build was killed, and the turn goes on. The person in the conversation is told:');
    stage.tell(explanation.message, '    > ');

    await casulo.api.computers.discardComputer({ computerId: turn.computerId });
  });

  stage.scene('3. The same build, allowed to grow');
  const maxSize = scale === 1 ? '4cpu-8gb' : '1cpu-1gb';
  stage.tell(`The agent now has max_size ${maxSize}, and still starts at ${size.name}.`);
  await casulo.api.agents.putAgent({ agent: { id: 'builder', maxSize } });
  await casulo.turn({ agentId: 'builder', conversationId: 'grow' }, async (turn) => {
    const other = await prepare(turn);
    const { exitCode, stdout, explanation } = await turn.exec('python3 build.py');
    stage.expect(exitCode === 0, `the build ended with "${explanation.message}"`);
    await stage.awaitEvent(({ type }) => type === 'computer.resized');
    stage.moment(stdout.trim());
    const survived = (await turn.processes()).some((process) => process.id === other.id && !process.exit);
    stage.expect(survived, 'the other work did not survive');
  });
  say();
  stage.tell(
    'Prevented: the computer grew while the build ran, and nothing was killed. It shrinks back when it next stops.',
  );
}

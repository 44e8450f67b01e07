import { ChangeKind } from '../../client/index.js';
import { counted, say } from '../output.js';
import type { Stage } from './stage.js';

const FILES = 1000;
const WRITE = `mkdir project && for n in $(seq ${FILES}); do echo $RANDOM >project/$n.txt; done`;
const CHECKSUM = 'cat project/* | sha256sum';

export async function undoScene(stage: Stage): Promise<void> {
  const { casulo } = stage;
  const conversation = { agentId: 'small', conversationId: 'tidy' };
  stage.scene('4. The rm -rf that was undone');
  stage.tell(`One turn writes a project of ${FILES} files, and the next one tidies up too well. Nobody made a backup.`);
  stage.shows = () => false;
  await casulo.api.agents.putAgent({ agent: { id: conversation.agentId, size: '1cpu-512mb' } });
  const written = await casulo.turn(conversation, (turn) => turn.exec(`${WRITE}; ${CHECKSUM}`));
  const turnId = await casulo.turn(conversation, async (turn) => {
    stage.moment('$ rm -rf project');
    await turn.exec('rm -rf project');
    return turn.id;
  });

  let removed = 0;
  for await (const { kind, path } of casulo.eachChange(turnId, { folder: 'project' }))
    if (kind === ChangeKind.REMOVED && path.endsWith('.txt')) removed++;
  stage.expect(removed === FILES, `the turn's changes list ${counted(removed, 'removed file')}`);
  stage.moment(`casulo.changes(turnId): ${counted(removed, 'file')} removed`);
  await casulo.undo(turnId);
  stage.moment('casulo.undo(turnId)');
  const found = await casulo.turn(conversation, (turn) => turn.exec(CHECKSUM));
  stage.expect(found.stdout === written.stdout, 'the files did not come back');
  stage.moment(`all ${FILES} files are back, with the same checksum`);
  say();
  stage.tell('Undone: Casulo keeps the whole disk as each turn found it, without being asked.');
}

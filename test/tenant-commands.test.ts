import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { Casulo } from 'casulo';
import { Webhook } from 'standardwebhooks';
import { expect, onTestFinished, test } from 'vitest';
import { CASULO, Program, startCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

let cluster;
/** All that a customer has: an address and a token, and no data folder or NATS. */
let customer;
useCluster({}, (started) => (cluster = started));

const argsOf = (line) => (Array.isArray(line) ? line : line.split(' '));
const cli = (line, env) => cluster.cli(argsOf(line), { env });
async function said(line, env) {
  const { code, stdout, stderr } = await cli(line, env);
  expect(code, stderr).toBe(0);
  return stdout;
}
const json = async (line, env) => JSON.parse(await said([...argsOf(line), '--json'], env));
const linesOf = (text) => text.trim().split('\n');
const refused = (words, code = 1) => ({ code, stderr: expect.stringContaining(words) });

function clientOf(options) {
  const casulo = new Casulo({ address: cluster.address, token: cluster.token, ...options });
  onTestFinished(() => casulo.close());
  return casulo;
}

test('a tenant is made and changed a setting at a time, and its token sees only it', async () => {
  await said('tenant put acme --memory 8GB --busy-turns 3 --private-ranges 10.1.0.0/16', { CASULO_TENANT: 'acme' });
  const changed = await said([
    ...argsOf('tenant put acme --busy-turns 0 --webhook-ranges 127.0.0.0/8'),
    '--private-ranges',
    '',
  ]);
  expect(changed).toMatch(/Memory +0 B of 8 GB\nBusy turns +0, no limit\n.*Private ranges +none\nWebhook ranges +127/s);

  const token = (await said('token create backend --tenant acme')).trim();
  customer = { CASULO_DATA_DIR: join(cluster.folder, 'none'), CASULO_ADDRESS: cluster.address, CASULO_TOKEN: token };
  expect(await said('tenant show', customer)).toBe(changed);
  expect(linesOf(await said('token ls --tenant acme')).slice(1)).toEqual([
    expect.stringMatching(/backend +caller .* acme$/),
  ]);
  expect(await cli('ls --tenant default', customer)).toMatchObject(refused('acme'));
  for (const list of ['ls', 'turns', 'webhook ls']) {
    expect((await cli(list)).stderr).toContain('only the tenant default');
    expect((await cli(list, customer)).stderr).toBe('');
  }
  const findings = JSON.parse((await cli('doctor --json', { CASULO_TOKEN: token })).stdout);
  expect(findings.at(-1)).toMatchObject({ status: 'ok', detail: expect.stringContaining("an admin's token") });
  expect(await cli('ls --tenant acne')).toMatchObject(refused('"acne"'));
  expect(await cli('token create boss --role admin --tenant acme')).toMatchObject(refused('leave out --tenant', 2));
});

test('commands act in the tenant that is named, and so do those that they print', async () => {
  await said('exec hello -- touch of-default');
  await cluster.cli(argsOf('agent apply --tenant acme -'), { input: 'id: coder\nsize: 1cpu-512mb' });
  expect(await said('agent ls', customer)).toContain('coder');
  expect((await cluster.api.agents.listAgents({})).agents).toHaveLength(1);
  expect(
    await said(['exec', ...argsOf('--tenant acme --label plan==1+1 --turn-label kind=edit hello --'), 'touch a; ls']),
  ).toBe('a\n');

  const [takeBack] = /checkpoint restore .*/.exec(await said('undo hello --tenant acme'));
  await said(takeBack);

  const mcp = new Client({ name: 'test', version: '1' });
  const args = [CASULO, ...argsOf('mcp hello --turn-label kind=tool')];
  const env = { CASULO_DATA_DIR: cluster.dataDir, CASULO_TENANT: 'acme' };
  await mcp.connect(new StdioClientTransport({ command: process.execPath, args, env }));
  onTestFinished(() => mcp.close());
  const { content } = await mcp.callTool({ name: 'run_command', arguments: { command: 'echo /workspace/*' } });
  expect(content.at(-1).text).toContain('/workspace/a');
  expect(await said('tenant ls')).toMatch(/\nacme +\d+ [GM]B of 8 GB +0 .*\ndefault /);
  expect(await said('hibernate hello', customer)).toBe('The computer of hello is hibernated.\n');
  expect(await said('tenant show', customer)).toMatch(/Memory +0 B of 8 GB/);
});

test('labels filter the lists, and a turn has a receipt once it has ended', async () => {
  expect(await said('ls --label plan==1+1', customer)).toMatch(/\nhello .* plan==1\+1\n$/);
  expect(await said('ls --label plan=free', customer)).toBe('No computer matches.\n');
  const [{ id }, ...others] = await json('turns --label kind=edit', customer);
  expect(others).toEqual([]);
  expect(linesOf(await said('history hello --label kind=edit', customer))[1]).toContain(id);
  expect(await cli('turns hello --limit 1', customer)).toMatchObject({
    stdout: expect.stringMatching(/completed .* kind=tool, plan==1\+1\n$/),
    stderr: expect.stringContaining('earlier turns'),
  });

  const receipt = await said(`receipt ${id}`, customer);
  expect(receipt).toMatch(/Tenant +acme\n.*Labels +kind=edit, plan==1\+1\nCalled by .*Commands +1 \(1 exited\)\n/s);
  expect(receipt).toContain(`casulo changes --turn ${id} hello`);
  const open = await cluster.casulo.beginTurn('hello');
  expect(await cli(`receipt ${open.id}`)).toMatchObject(refused('still busy'));
  expect((await cli('exec --label a=b hello -- true')).stderr).toContain('the labels are not used');
  await open.end();
});

test("usage adds up every tenant's for an admin, and a label stays text in its CSV", async () => {
  expect(await said('usage')).toMatch(
    /^Usage from the beginning until .* UTC\n\nTENANT +TURNS .*\nacme +2 .*\ndefault +2 .*\n\(total\) +4 /,
  );
  const { sums } = await json('usage --tenant acme --since 1h --by agent --label kind=edit');
  const [{ receipt }] = await json('turns --label kind=edit', customer);
  expect(sums).toMatchObject([{ group: ['default'], turns: 1, turnGbSeconds: expect.closeTo(receipt.gbSeconds, 1) }]);
  const csv = await said('usage --by tenant,label:plan --csv', customer);
  expect(csv).toMatch(/^"tenant","label:plan","turns","turn_seconds",/);
  expect(csv).toMatch(/\n"acme","'=1\+1",2,[\d.,]+\n/);
  expect(await said('usage --month 2020-02')).toBe(
    'Nothing was used from 2020-02-01 00:00:00 UTC until 2020-03-01 00:00:00 UTC.\n',
  );
  expect(await cli('usage --since 1h --until 2h')).toMatchObject(refused('later than', 2));
});

test("a tenant's token reads its own events, and goes on from a cursor", async () => {
  const read = async (flags, env = customer) => linesOf(await said(`events --until-now ${flags}`, env));
  const ended = (await read('--since 1h --type turn.ended --json')).map((line) => JSON.parse(line));
  expect(ended.map(({ tenant, type }) => `${tenant} ${type}`)).toEqual(Array(2).fill('acme casulo.turn.ended'));
  // A variable for the daemons must not turn a tenant's token into a way to others' events.
  const rest = await read(`--cursor ${ended[0].cursor} --type turn.ended --json`, {
    ...customer,
    CASULO_NATS_URL: cluster.natsUrl,
  });
  expect(rest.map((line) => JSON.parse(line))).toEqual([ended[1]]);

  const direct = startCasulo(
    argsOf(`events --nats-url ${cluster.natsUrl} --tenant acme --since 1h --type turn.ended --json`),
  );
  await direct.says(ended[1].id);
  await direct.stop();
  expect(linesOf(direct.stdout).map((line) => JSON.parse(line))).toEqual(
    ended.map((each) => ({ ...each, cursor: undefined })),
  );

  const audit = (await read('--audit --all-tenants', {})).join('\n');
  expect(audit).toMatch(/ acme +token\.created +\w+ +caller token backend +by .*\(\w+\)$/m);
  expect(audit).toMatch(/ - +node\.joined /);
  expect(audit).not.toContain('turn.');
});

test('a webhook is added, shows why it fails, and is changed, rotated and removed', async () => {
  const heard = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    if (request.url === '/good') heard.push({ body, headers: request.headers });
    response.writeHead(request.url === '/good' ? 204 : 410).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const origin = `http://127.0.0.1:${server.address().port}`;
  const casulo = clientOf({ tenant: 'acme' });

  const {
    webhook: { id },
  } = await json(`webhook add ${origin}/gone --type agent`, customer);
  await casulo.api.agents.putAgent({ agent: { id: 'writer' } });
  await until('the webhook to be disabled', async () => (await casulo.getWebhook(id)).disabled);
  expect(await said(`webhook show ${id}`, customer)).toMatch(
    /Events +agent\.\*\n.*State +disabled\n.*agent\.created .*410.*--enable/s,
  );

  const secret = (await said(`webhook rotate ${id}`, customer)).trim();
  await said(`webhook update ${id} --url ${origin}/good --enable`, customer);
  const { body, headers } = await until('the event that waited', () => heard[0]);
  expect(new Webhook(secret).verify(body, headers).data.agentId).toBe('writer');
  const listing = await said('webhook ls', customer);
  expect([listing.includes(`${origin}/good`), listing.includes(secret)]).toEqual([true, false]);
  await said(`webhook rm ${id}`, customer);
  expect(await casulo.listWebhooks()).toEqual([]);
});

test('the key is shown and rotated', async () => {
  const { id } = await json('key show');
  expect(await said('key rotate')).toMatch(new RegExp(`^Key in use +(?!${id}).*\nOther keys +${id}\n`, 's'));
});

test("events outlast the coordinator's restart, and are read from NATS while it is away", async () => {
  const casulo = clientOf({ tenant: 'acme' });
  const stream = await casulo.events({ types: ['agent.created'] });
  await cluster.coordinator.stop('SIGKILL');
  const direct = await startCasulo(argsOf(`events --since 1h --data-dir ${cluster.dataDir}`)).says('node.joined');
  expect([await direct.stop(), direct.stdout.includes('acme')]).toEqual([0, false]);
  await cluster.startCoordinator();
  await casulo.api.agents.putAgent({ agent: { id: 'later' } });
  const { value } = await stream[Symbol.asyncIterator]().next();
  expect(value).toMatchObject({ tenant: 'acme', data: { agentId: 'later' }, cursor: stream.cursor });
});

test("down discards a named tenant's computers, and otherwise every tenant's", async () => {
  const other = clientOf({ tenant: (await cluster.casulo.putTenant('other')).id });
  await other.turn('hello', () => {});
  expect(await said('down --tenant other')).toBe('Discarded 1 computer.\n');
  expect(await said('down')).toBe('Discarded 2 computers of 2 tenants.\n');
  expect(await cluster.containers()).toEqual([]);
});

test('erasing asks first, waits, and reports', async () => {
  async function answering(line, answer) {
    const command = `${process.execPath} ${CASULO} ${line}`;
    const terminal = new Program('script', ['-qec', command, '/dev/null'], {
      env: { CASULO_DATA_DIR: cluster.dataDir },
    });
    await terminal.says('to go on:');
    terminal.child.stdin.write(`${answer}\n`);
    return { code: await terminal.closed, stdout: terminal.stdout };
  }
  const turnsOf = async (casulo) => (await casulo.api.turns.listTurns({})).turns.length;
  const acme = clientOf({ tenant: 'acme' });

  expect(await cli('erase conversation hello', customer)).toMatchObject(refused('give --yes'));
  expect(await answering('erase tenant acme', 'yes')).toEqual({
    code: 1,
    stdout: expect.stringContaining('Nothing was done'),
  });
  expect(await turnsOf(acme)).toBe(2);
  expect(await said('erase conversation hello --yes', customer)).toMatch(/^The conversation was erased at .* UTC/);
  expect([await turnsOf(acme), await turnsOf(cluster.casulo)]).toEqual([0, 2]);

  for (const typo of ['erase agent codre --yes', 'erase conversation hello --agent codre --yes']) {
    expect(await cli(typo, customer)).toMatchObject({ ...refused('Nothing was erased'), stdout: '' });
    expect(await said(`${typo} --force`, customer)).toContain('was erased at');
  }
  const { id } = await json('erase agent coder --yes --no-wait', customer);
  expect(await json(`erase status ${id}`, customer)).toMatchObject({ id, step: 'ERASURE_STEP_DONE' });
  expect(await answering('erase tenant acme --tenant acme', 'acme')).toEqual({
    code: 0,
    stdout: expect.stringContaining('The tenant was erased'),
  });
  expect(await said('erase ls')).toBe('No erasure is under way.\n');
  expect(await said('usage')).toMatch(/\n\(erased\) +2 /);
});

// Downloads from a mock server, through each of the ways out of a computer.
import assert from 'node:assert';
import { WorldFleet } from '../test/harness/world.js';
import { row, sideBySide } from './measure.js';

const MIB = 1024;
const HOST = 'files.test';

export async function network(fleet) {
  const begin = async (agent) => {
    const turn = await fleet.casulo.beginTurn(await fleet.conversationOf(agent));
    await fleet.world.trustIn(turn);
    return turn;
  };
  const unfiltered = await begin({ network: ['internet'] });
  const named = await begin({ network: [HOST] });
  const keyed = await begin({
    network: [HOST],
    credentials: { KEY: { value: 'sk-0123456789abcdef0123456789abcdef', hosts: [HOST] } },
  });

  const fetching = (turn, scheme, bytes) => async () => {
    const { stdout } = await turn.exec(
      `curl -fsS -o /dev/null -w '%{size_download} %{time_total}' -H "Authorization: Bearer $KEY" ${scheme}://${HOST}/bytes/${bytes}`,
    );
    const [size, seconds] = stdout.split(' ').map(Number);
    assert.equal(size, bytes);
    return seconds * 1000;
  };
  const compare = (turn, scheme, bytes, rounds) =>
    sideBySide({ rounds }, fetching(turn, scheme, bytes), fetching(unfiltered, scheme, bytes));
  const download = async (work, turn, scheme) =>
    row(
      `${work}, ${MIB} MiB`,
      await compare(turn, scheme, MIB * 2 ** 20, 7),
      (ms) => `${Math.round((MIB * 1000) / ms)} MiB/s`,
    );
  return [
    await download('HTTPS from an allowed name', named, 'https'),
    await download('HTTPS with a credential', keyed, 'https'),
    await download('Plain HTTP from an allowed name', named, 'http'),
    row('A lookup, a handshake and a request, to an allowed name', await compare(named, 'https', 1, 30)),
    row('The same with a credential', await compare(keyed, 'https', 1, 30)),
  ];
}
network.cluster = WorldFleet;
network.settings = { nodes: [{ nodeMemory: '64gb' }] };

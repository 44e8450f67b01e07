// Imports point down each list, types included. Entries on one line do not import each other.
const LAYERS = {
  '': [['cli'], ['client', 'console', 'coordinator', 'node-agent', 'viewer'], ['gateway', 'images'], ['shared']],
  gateway: [
    ['index'],
    ['relay'],
    ['uplink'],
    ['visits'],
    ['remote-visit'],
    ['nodes'],
    ['web'],
    ['visit'],
    ['grant', 'long-polls'],
  ],
  coordinator: [
    ['index'],
    ['term', 'succession'],
    ['compose'],
    ['settings'],
    ['e2b'],
    ['web'],
    ['metrics'],
    ['api'],
    ['core', 'retention'],
    ['links'],
    ['erasure', 'sandboxes'],
    ['upkeep', 'safekeeping', 'turns', 'usage', 'webhooks'],
    ['environments'],
    ['checkpoints'],
    ['computers'],
    ['agents', 'placement', 'saves'],
    ['renewal'],
    ['nodes', 'tenants'],
    ['credentials'],
    ['events', 'checks'],
    ['context', 'explanations'],
    ['store', 'bucket', 'timers', 'locks', 'agenda'],
  ],
  'node-agent': [
    ['index'],
    ['compose', 'checks', 'join', 'listener', 'storage'],
    ['api', 'uplink'],
    ['computers'],
    ['services', 'history'],
    ['boot'],
    ['host', 'memory'],
    ['saves'],
    ['snapshots'],
    ['disks', 'guest', 'processes'],
    ['engine', 'pool', 'proxy'],
    ['network', 'runtime', 'view'],
    ['cgroups', 'system'],
    ['journal', 'samples', 'store', 'unsent'],
  ],
};

const layerRules = Object.entries(LAYERS).flatMap(([part, layers]) => {
  const top = part ? `^${part}/` : '^';
  const anyOf = (names) => `${top}(${names.join('|')})(/|\\.ts$)`;
  const rules = layers.map((layer, at) => ({
    name: `layers of ${part || 'the project'}`,
    from: { path: anyOf(layer) },
    to: { path: anyOf(layers.slice(0, at + 1).flat()), pathNot: `${top}$1(/|\\.ts$)` },
  }));
  const unlisted = { name: `not in a layer of ${part}`, from: { path: top, pathNot: anyOf(layers.flat()) }, to: {} };
  return part ? [...rules, unlisted] : rules;
});

export default {
  forbidden: [
    ...layerRules,
    { name: 'a circle of files', from: {}, to: { circular: true } },
    { name: 'a circle of folders', scope: 'folder', from: {}, to: { circular: true } },
    // Only the node agent, which installs the guest, needs the images.
    { name: 'images', from: { path: '^(client|console|coordinator|viewer)/' }, to: { path: '^images/' } },
    // A coordinator serves links with a gateway's code.
    { name: 'gateway', from: { path: '^(client|console|node-agent|viewer)/' }, to: { path: '^gateway/' } },
  ].map((rule) => ({ ...rule, severity: 'error' })),
  options: {
    tsPreCompilationDeps: true,
    exclude: '\\.test\\.ts$|^shared/generated/|node_modules',
    enhancedResolveOptions: { extensions: ['.ts', '.tsx', '.js'] },
  },
};

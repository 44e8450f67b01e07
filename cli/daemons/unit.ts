export interface Service {
  command: string[];
  env: Record<string, string>;
}

/** One word of a systemd unit, in which % and, in a command, $ would be expanded. */
function unitWord(text: string, inCommand: boolean): string {
  const literal = (inCommand ? text.replaceAll('$', '$$$$') : text).replaceAll('%', '%%');
  if (/^[\w@%+=:,./-]+$/.test(literal)) return literal;
  return `"${literal.replace(/["\\]|\p{Cc}/gu, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, '0')}`)}"`;
}

export function nodeAgentUnit({ command, env }: Service): string {
  const variables = Object.entries(env).map(([name, value]) => `Environment=${unitWord(`${name}=${value}`, false)}\n`);
  return `# Written by "casulo node-agent install". Keep your own settings in "systemctl edit casulo-node-agent".
[Unit]
Description=Casulo node agent
Wants=network-online.target
# Not Requires=, which would stop the node agent with Docker: it rides out the engine's restart.
After=network-online.target docker.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=${command.map((word) => unitWord(word, true)).join(' ')}
${variables.join('')}Restart=always
RestartSec=1
# When the host runs short of memory, the one process that can say so should not be the victim.
OOMScoreAdjust=-900
CPUWeight=1000
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`;
}

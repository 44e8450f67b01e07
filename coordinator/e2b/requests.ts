// The bodies and queries of E2B's API. A field that is not listed here is refused, so that none is ignored.
import { unescape } from 'node:querystring';
import { z } from 'zod';
import { type CreateSandboxRequest, SandboxEnd, type SandboxNetwork } from '../../shared/api.js';
import type { Duration } from '../../shared/generated/google/protobuf/duration.js';

const EVERYWHERE = '0.0.0.0/0';

/** The Python SDK sends null for some fields that were not given. */
export const fields = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> =>
  z.preprocess(
    (given) =>
      given && typeof given === 'object' && !Array.isArray(given)
        ? Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null))
        : given,
    z.strictObject(shape, {
      error: (issue) =>
        issue.code === 'unrecognized_keys' ? `Casulo does not know ${issue.keys.slice(0, 5).join(', ')}.` : undefined,
    }),
  );

/** Only an empty value passes. */
const lacking = (what: string, instead = ''): z.ZodOptional<z.ZodUnknown> =>
  z
    .unknown()
    .refine((value) => Object.keys(value ?? {}).length === 0, `Casulo does not support ${what}. ${instead}`.trim())
    .optional();

const texts = z.record(z.string(), z.string()).optional();
const flag = z.boolean().optional();
const seconds = z
  .number()
  .int()
  .min(0)
  .transform((count): Duration => ({ seconds: count, nanos: 0 }));

const egress = {
  allowOut: z.array(z.string()).optional(),
  denyOut: z.array(z.string()).optional(),
  rules: lacking(
    'rules that change requests',
    "To keep a key out of a sandbox, give its template's agent a credential.",
  ),
  egressProxy: lacking('an egress proxy'),
  dnsServers: lacking("a sandbox's own DNS servers"),
};

function networkOf(
  { allowOut = [], denyOut = [] }: { allowOut?: string[]; denyOut?: string[] },
  internet = true,
): SandboxNetwork {
  return { allow: allowOut, deny: internet ? denyOut : [...new Set([...denyOut, EVERYWHERE])] };
}

export const isClosed = (network: SandboxNetwork | undefined): boolean => !!network?.deny.includes(EVERYWHERE);

export const NEW_SANDBOX = fields({
  templateID: z.string(),
  timeout: seconds.optional(),
  metadata: texts,
  envVars: texts,
  autoPause: flag,
  autoPauseMemory: flag,
  autoResume: fields({ enabled: z.boolean() }).optional(),
  allow_internet_access: flag,
  network: fields({
    ...egress,
    allowPublicTraffic: flag,
    maskRequestHost: z.literal('localhost:${PORT}', 'A server always sees the host localhost:${PORT}.').optional(),
    httpsPorts: lacking('ports that speak HTTPS inside the sandbox'),
  }).optional(),
  // Every sandbox is secure, which an SDK that asks for less follows by itself.
  secure: flag,
  // The SDK starts the gateway itself, with a command that fails unless the template has one.
  mcp: z.unknown().optional(),
  iam: lacking('workload identity'),
  volumeMounts: lacking('volumes'),
}).transform((given): Partial<CreateSandboxRequest> => ({
  // Casulo's templates have no tags.
  template: given.templateID.replace(/:default$/, ''),
  timeout: given.timeout,
  metadata: given.metadata,
  env: given.envVars,
  atTimeout: !given.autoPause
    ? SandboxEnd.DISCARD
    : given.autoPauseMemory === false
      ? SandboxEnd.STOP
      : SandboxEnd.PAUSE,
  autoResume: given.autoResume?.enabled,
  privatePorts: given.network?.allowPublicTraffic === false,
  network: networkOf(given.network ?? {}, given.allow_internet_access),
}));

export const NETWORK = fields({ ...egress, allow_internet_access: flag }).transform((given) =>
  networkOf(given, given.allow_internet_access),
);

export const TIMEOUT = fields({ timeout: seconds });
export const REFRESH = fields({ duration: seconds.optional() });
export const CONNECT = fields({ timeout: seconds.optional(), memory: flag });
export const PAUSE = fields({ memory: flag });
export const FORK = fields({ timeout: seconds.optional(), count: z.number().int().min(1).optional() });
export const SNAPSHOT = fields({
  name: z.string().optional(),
  memory: z.literal(false, "A snapshot holds files, not memory. Ask for the mode 'filesystem'.").optional(),
});

const page = { limit: z.coerce.number().int().min(1).max(1000).optional(), nextToken: z.string().optional() };

export const SANDBOX_QUERY = fields({
  ...page,
  metadata: z.string().transform(decodeMetadata).optional(),
  state: z
    .string()
    .transform((states) => [...new Set(states.split(','))])
    .pipe(z.array(z.enum(['running', 'paused'])))
    .optional(),
  order: z.enum(['asc', 'desc']).optional(),
  startedAfter: z.coerce.date().optional(),
  template: z.string().optional(),
});
export const SNAPSHOT_QUERY = fields({ ...page, sandboxID: z.string().optional(), name: z.string().optional() });
export const METRICS_QUERY = fields({ start: z.coerce.number().optional(), end: z.coerce.number().optional() });

/** A query inside the query, whose names and values the SDKs have escaped once more. */
function decodeMetadata(query: string): Record<string, string> {
  return Object.fromEntries([...new URLSearchParams(query)].map(([name, value]) => [unescape(name), unescape(value)]));
}

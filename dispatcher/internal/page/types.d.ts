// What the page reads of the API's messages. api/openapi describes them.

interface Cause { reason: string; message: string }

interface Attempt {
  pod: string; worker?: string; startedAt: string; finishedAt?: string; error?: Cause; podCreatedAt?: string; podReadyAt?: string;
}

interface Job {
  id: string; function: string; image?: string; state: string; attempts: number; cached?: boolean; owner?: string;
  progress?: { done: number; total?: number; message?: string };
  retryable?: boolean; retryOf?: string; retriedAs?: string; exitCode?: number; httpStatus?: number; outputSize: number;
  schedule?: string;
  log?: string; error?: Cause; results?: { severity?: string; message?: string; resource?: string; file?: string }[];
  createdAt: string; notBefore?: string; startedAt?: string; finishedAt?: string; deadline: string; expiresAt?: string;
  history?: Attempt[]; traceId?: string; builtin?: string; outputExpired?: boolean;
  callback?: { receiver: string; state: string; nextDeliveryAt?: string };
  deliveries?: { startedAt: string; finishedAt: string; status?: number; error?: string }[];
}

interface Fn {
  name: string; source: string; image?: string; protocol?: string; queued: number; running: number; readyPods: number;
  maxPods: number; concurrency: number; backlog: number; backlogAgeSeconds?: number; supersededQueued?: number; supersededRunning?: number;
  behind?: string; problem?: Cause; pause?: { since: string; by?: string }; build?: { phase: string }; manifest?: object;
  release?: { revision: number; message?: string };
  space?: { bytes: number; maxBytes: number; failedBytes: number; failedBudget: number; jobsWait?: boolean; warning?: string };
}

interface Fleet { functions: Fn[]; workers: number; keylessWorkers?: number; redisFaults?: string[]; accessFaults?: string[] }

interface Latency { count: number; p50: number; p95: number; p99: number }

interface Tally {
  from: string; succeeded: number; failed: number; cancelled: number; cached: number; backlog: number;
  reasons?: Record<string, number>; wait?: Latency; run?: Latency; podStart?: Latency;
}

interface FunctionStats { name: string; total: Tally; recent: Tally; steps: Tally[] }

interface Stats { now: string; windowSeconds: number; stepSeconds: number; functions: FunctionStats[] }

interface Pod {
  name: string; function: string; state: string; address?: string; leases: number; calls: number; createdAt: string; idleSince?: string;
  held?: { job: string; worker?: string; since?: string }[];
}

interface Member {
  name: string; roles: string[]; version: string; backend: string; startedAt: string; seenAt: string; draining?: boolean; running: number; done: number;
}

interface Server { version: string; fleet: string; caller?: string; administrator: boolean }

// The page's own.

type Child = Node | string | number | false | null | undefined | Child[];

/** What a view is given each time that it is drawn. */
interface Scene { server: Server; fleet: Fleet; query: URLSearchParams }

/** A view reads what it shows, and returns it whole. It lasts until the address changes. */
type View = (scene: Scene) => Promise<Child>;

/** A function as the page shows it: its listing, if it has one, and its counts, with an entry or a gap for each step. */
interface Row { name: string; fn?: Fn; stats?: FunctionStats; steps: (Tally | undefined)[] }

interface Series { name: string; tone: string; values: (number | undefined)[] }

// BullMQ at its defaults, which keep every result, with a handler that returns its input. The benchmark compares the fleet with it.
//
//   node main.cjs produce|consume BULLMQ-FOLDER REDIS-URL JOBS CONCURRENCY PAYLOAD
//
// Both roles outlast their turns, so that no turn pays for starting Node or for compiling its code. The producer adds
// JOBS jobs for each line that it reads, and the consumer writes a line whenever that many more have completed.
'use strict';

const { createRequire } = require('node:module');
const path = require('node:path');
const readline = require('node:readline');

/**
 * What is used of BullMQ, so that checking this file needs no copy of it.
 *
 * @typedef {{ host: string, port: number }} Connection
 * @typedef {{ name: string, data: string }} Job
 * @typedef {NodeJS.EventEmitter & { addBulk(jobs: Job[]): Promise<unknown> }} Queue
 * @typedef {{ connection: Connection, concurrency: number }} WorkerOptions
 * @typedef {object} BullMQ
 * @property {new (name: string, options: { connection: Connection }) => Queue} Queue
 * @property {new (name: string, handler: (job: Job) => Promise<string>, options: WorkerOptions) => NodeJS.EventEmitter} Worker
 */

const queueName = 'no-op';
// The size of the fleet's batches.
const batchSize = 1000;

const [role, folder, redisURL, jobsText, concurrencyText, payload] = process.argv.slice(2);
const jobs = Number(jobsText);
const redis = new URL(redisURL);
const connection = { host: redis.hostname, port: Number(redis.port) };
/** @type {BullMQ} */
const bullmq = createRequire(path.resolve(folder, 'package.json'))('bullmq');

/** @param {unknown} error */
function fail(error) {
  console.error(error);
  process.exit(1);
}

async function produce() {
  const queue = new bullmq.Queue(queueName, { connection });
  queue.on('error', fail);
  const turns = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  while (!(await turns.next()).done) {
    for (let left = jobs; left > 0; left -= batchSize) {
      await queue.addBulk(Array.from({ length: Math.min(left, batchSize) }, () => ({ name: queueName, data: payload })));
    }
  }
}

function consume() {
  const worker = new bullmq.Worker(queueName, async (job) => job.data, { connection, concurrency: Number(concurrencyText) });
  let completed = 0;
  worker.on('completed', () => {
    if (++completed % jobs === 0) {
      console.log(completed);
    }
  });
  worker.on('failed', (_job, error) => fail(error));
  worker.on('error', fail);
}

if (role === 'produce') {
  produce().catch(fail);
} else {
  consume();
}

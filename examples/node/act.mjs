// Asks a tabiya server for a chess move, over TLS and with a token, and prints the reply as JSON.
//
//   TABIYA_TOKEN=... TABIYA_TLS=cert.pem node act.mjs HOST:PORT MODEL FEN
//
// Without TABIYA_TLS, the usual certificate authorities are trusted.

import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import { checkServerIdentity } from "node:tls";

import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const PROTO = join(import.meta.dirname, "../../protos/tabiya/v1/inference.proto");
const TIMEOUT_MS = 60_000;

const [address, model, fen] = process.argv.slice(2);
const { TABIYA_TOKEN: token, TABIYA_TLS: certificate } = process.env;
if (!fen || !token) {
  console.error("Usage: TABIYA_TOKEN=... TABIYA_TLS=cert.pem node act.mjs HOST:PORT MODEL FEN");
  process.exit(2);
}

const { InferenceService } = grpc.loadPackageDefinition(loadSync(PROTO)).tabiya.v1;
const trusted = certificate && certificate !== "system" ? readFileSync(certificate) : null;

// Node.js refuses an IP address as the TLS server name, which grpc-js would send. A placeholder
// is sent in that case, and the certificate is always checked against the real host.
const host = address.slice(0, address.lastIndexOf(":")).replace(/^\[(.*)\]$/, "$1");
const verifyOptions = { checkServerIdentity: (_, peer) => checkServerIdentity(host, peer) };
const credentials = grpc.credentials.createSsl(trusted, null, null, verifyOptions);
const channelOptions = isIP(host) ? { "grpc.ssl_target_name_override": "tabiya.invalid" } : {};
const client = new InferenceService(address, credentials, channelOptions);

const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);
const request = { model, observations: [{ text: fen }] };

client.act(request, metadata, { deadline: Date.now() + TIMEOUT_MS }, (error, reply) => {
  client.close();
  if (error) {
    console.error(`${grpc.status[error.code]}: ${error.details}`);
    process.exitCode = 1;
    return;
  }
  const [{ action, legalActions, values }] = reply.decisions;
  const byMove = Object.fromEntries(legalActions.map((move, n) => [move, values[n]]));
  console.log(JSON.stringify({ action, values: byMove, model_version: reply.modelVersion }));
});

// Writes a repository with Icechunk's own package. Standard input is a plan in JSON, as
// tests/repositories.py makes it. Standard output is the ids of the commits, in order.
const fs = require("node:fs");
const { Repository, Storage } = require("@earthmover/icechunk");

async function storage({ path, bucket, endpoint }) {
  if (!bucket) return Storage.newLocalFilesystem(path);
  const keys = { accessKeyId: process.env.AWS_ACCESS_KEY_ID, secretAccessKey: process.env.AWS_SECRET_ACCESS_KEY };
  const options = { endpointUrl: endpoint, region: "us-east-1", allowHttp: true, forcePathStyle: true };
  return Storage.newS3(bucket, path, { type: "Static", field0: keys }, options);
}

async function commit(repo, step) {
  if (step.from_main) await repo.createBranch(step.branch, await repo.lookupBranch("main"));
  const session = await repo.writableSession(step.branch ?? "main");
  for (const [key, data] of Object.entries(step.set ?? {})) await session.store.set(key, Buffer.from(data, "base64"));
  for (const key of step.delete ?? []) await session.store.delete(key);
  for (const [key, to] of Object.entries(step.virtual ?? {})) {
    const time = to.time ? new Date(1000 * to.time) : null;
    await session.store.setVirtualRef(key, to.location, to.offset, to.length, to.etag, time, false);
  }
  const id = await session.commit("a commit");
  for (const tag of step.tags ?? []) await repo.createTag(tag, id);
  for (const tag of step.delete_tags ?? []) await repo.deleteTag(tag);
  return id;
}

async function main(plan) {
  const repo = await Repository.openOrCreate(await storage(plan), plan.config, plan.format);
  const ids = [];
  for (const step of plan.commits) ids.push(await commit(repo, step));
  console.log(JSON.stringify(ids));
}

main(JSON.parse(fs.readFileSync(0)));

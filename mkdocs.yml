site_name: Agent-Reach
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another host
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Getting started: [first-mcp-server.md, first-system.md, first-database.md, first-coding-agent.md, quick-start.zh.md]
  - How-to guides:
      [configuring.md, openapi.md, mcp.md, programs.md, program-recipes.md, frameworks.md, facts.md, recipes.md, masking.md,
       reviewing.md, approving-in-chat.md, undo.md, teams.md, changes.md, directory.md, usage.md, deployment.md, upkeep.md]
  - Reference: [manifest.md, policies.md, rest.md, python-client.md, intents.md, admin.md, operations.md, limits.md]
  - "Reference: probes":
      [probes/http.md, probes/database.md, probes/database-questions.md, probes/mcp.md, probes/git.md, probes/filesystem.md,
       probes/message.md, probes/browser.md, probes/python.md]
  - Explanation: [approvals.md, plans.md, sources.md, audit.md, guarantees.md, benchmarks.md, architecture.md]

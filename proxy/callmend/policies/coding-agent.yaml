# yaml-language-server: $schema=../docs/policy.schema.json
#
# A coding agent that works in /workspace. If yours works elsewhere, change the path under read_file and in the tests.
#
# It reads and edits the project freely, but for secrets and git's own files. It may look around with the shell, and
# a person approves any other command, any other site and any tool that is not named here.
#
# The arguments of an allowed command are not held to /workspace, and the project's tests run the project's code.
# This limits mistakes; it is no sandbox.
version: 1
default: approve

tools:
  read_file: &files
    only:
      path: &project
        within: [/workspace]
        base: /workspace
        except: [.env, .env.*, "*.pem", "*.key", .ssh, .aws, .npmrc, .netrc, .git]
      file_path: *project   # tools differ in what they call it
      directory: *project
  read: *files
  write: *files
  edit: *files
  write_file: *files
  edit_file: *files
  create_file: *files
  list_files: *files
  list_dir: *files
  list_directory: *files
  search_files: *files
  str_replace_editor: *files
  str_replace_based_edit_tool: *files
  delete_file: {<<: *files, action: approve}
  apply_patch: {only: {input: *project, patch: *project}}

  shell: &shell
    only:
      command:
        programs: [
          ls, pwd, cd, cat, head, tail, wc, grep, rg, find, diff, echo, which,
          git status, git diff, git log, git show, git blame,
          pytest, python -m pytest, ruff check, mypy, npm test, cargo test, cargo check, go test,
        ]
        except: [
          "*.env", "*.env.*", "*.pem", "*.key", "*.ssh*", "*.aws*", "*.npmrc", "*.netrc", "/proc/*",
          find -delete, find -exec*, find -ok*, find -fprint*, find -fls,
          rg --pre, rg --hostname-bin, git --output, git --ext-diff,
        ]
        else: approve
  bash: *shell
  local_shell: *shell
  execute_shell: *shell
  run_command: *shell

  fetch_url:
    only:
      url:
        hosts: [docs.python.org, developer.mozilla.org, docs.rs, pkg.go.dev, github.com]
        else: approve

tests:
  - call: {name: read_file, arguments: {path: src/app.py}}
    expect: allow
  - call: {name: read_file, arguments: {path: ../etc/passwd}}
    expect: deny
  - call: {name: read_file, arguments: {path: /workspace/api/.env}}
    expect: deny
  - call: {name: write_file, arguments: {path: .git/hooks/pre-commit, content: x}}
    expect: deny
  - call: {name: Edit, arguments: {file_path: /etc/hosts}}
    expect: deny
  - call: {name: list_files, arguments: {}}
    expect: allow
  - call: {name: delete_file, arguments: {path: old.py}}
    expect: approve
  - call: {name: str_replace_based_edit_tool, kind: builtin, arguments: {command: view, path: /workspace/README.md}}
    expect: allow
  - call: {name: apply_patch, kind: builtin, arguments: {type: update_file, path: app.py, diff: "@@\n-a\n+b\n"}}
    expect: allow
  - call:
      name: apply_patch
      kind: text
      arguments: "*** Begin Patch\n*** Update File: app.py\n*** Move to: ../app.py\n*** End Patch\n"
    expect: deny
  - call: {name: bash, kind: builtin, arguments: {command: "cd src && grep -rn TODO . | head -20"}}
    expect: allow
  - call: {name: shell, kind: builtin, arguments: {commands: [git status, pytest -q]}}
    expect: allow
  - call: {name: local_shell, kind: builtin, arguments: {command: [bash, -lc, "git push"]}}
    expect: approve
  - call: {name: shell, arguments: {command: "ls; rm -rf build"}}
    expect: approve
  - call: {name: shell, arguments: {command: "find . -name '*.pyc' -delete"}}
    expect: approve
  - call: {name: shell, arguments: {command: cat api/.env}}
    expect: approve
  - call: {name: fetch_url, arguments: {url: "https://docs.python.org/3/"}}
    expect: allow
  - call: {name: fetch_url, arguments: {url: "https://docs.python.org@example.com/"}}
    expect: approve
  - call: {name: deploy, arguments: {}}
    expect: approve

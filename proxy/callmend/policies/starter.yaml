# yaml-language-server: $schema=../docs/policy.schema.json
#
# A first policy. Every call is repaired, validated and allowed, but three risky tools wait for a person.
# Names match in any spelling, so delete_file also covers deleteFile.
version: 1
default: allow

tools:
  delete_file: {action: approve, message: Deleting a file needs approval.}
  send_email: {action: approve, message: Sending an email needs approval.}
  execute_shell: {action: approve, message: Running a shell command needs approval.}

tests:
  - call: {name: get_weather, arguments: {city: Oslo}}
    expect: allow
  - call: {name: delete_file, arguments: {path: report.txt}}
    expect: approve
  - call: {name: deleteFile, arguments: {path: report.txt}}
    expect: approve
  - call: {name: send_email, arguments: {to: ann@example.com, body: Hello}}
    expect: approve
  - call: {name: execute_shell, arguments: {command: ls}}
    expect: approve
  - name: a call that was cut off goes back to the model
    call: {name: get_weather, arguments: '{"city": "Os'}
    expect: reask

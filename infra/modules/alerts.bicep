// Azure Monitor evaluates these against the app's JSON log lines, so they fire when the app is down too.
param name string
param location string
param insightsId string
param emails array
param models int
param shortMinutes int

var lines = 'traces | extend line = parse_json(message)'
var passes = '${lines} | where line.event == "pass" | extend pool = tostring(line.pool)'
var lastPasses = '${passes} | summarize arg_max(timestamp, line) by pool'

// Each query gives one row per thing that is wrong.
var conditions = [
  {
    name: 'stalled'
    severity: 1
    description: 'The timer has stopped, or a pool has had no pass for 15 minutes. Running work goes on, but nothing is scaled.'
    // Without `by`, summarize gives a row even when there are no logs at all.
    query: '${lines} | summarize ticks = countif(line.event == "tick"), pools = minif(toint(line.pools), line.event == "tick"), passed = dcountif(tostring(line.pool), line.event == "pass") | where ticks == 0 or passed < pools'
  }
  {
    name: 'poison'
    severity: 2
    description: 'A queue message failed on every attempt. See: fleetkeeper poison list'
    // The second test finds the host's own line, for a worker that died before it could log.
    // The bare word would also match the queue options, which the host logs at each start.
    query: '${lines} | where line.event == "poison" or message startswith "Message has reached MaxDequeueCount"'
  }
  {
    name: 'models'
    severity: 2
    description: 'A scale set may have ${models} or more models in use, of the 10 that Azure allows. See: fleetkeeper models'
    query: '${lastPasses} | where toint(line.models) >= ${models}'
  }
  {
    name: 'short'
    severity: 2
    description: 'A pool has been short of its wanted size for ${shortMinutes} minutes. See: fleetkeeper why'
    query: '${lastPasses} | where line.mode != "observe" and todouble(line.short_seconds) >= ${shortMinutes * 60}'
  }
  {
    name: 'halted'
    severity: 1
    description: 'A rollout stopped at its canaries, and new nodes still get the bad model. Publish a newer one. See: fleetkeeper why'
    query: '${lastPasses} | where tobool(line.halted)'
  }
  {
    name: 'unmatched'
    severity: 2
    description: 'Work has waited for 15 minutes that no pool would run. See: fleetkeeper why'
    // The least over the window, so that a job which another system's workers soon take raises nothing.
    query: '${passes} | summarize unmatched = min(toint(line.unmatched)) by pool | where unmatched > 0'
  }
  {
    name: 'stuck'
    severity: 1
    description: 'An operation, or a doubt about what Azure has done, has outlasted its deadline, or a silent VM is being kept and paid for. See: fleetkeeper why'
    // The mail shows each dimension, so `silent_vms` brings it the VMs' names, their cost and the commands that delete them.
    query: '${lastPasses} | extend silent_vms = iff(line.mode == "observe", "", tostring(line.silent_vms)) | where tobool(line.stuck) or isnotempty(silent_vms)'
  }
]

var dimensions = ['condition', 'severity', 'pool', 'advice', 'silent_vms']
var labelled = map(
  conditions,
  each => '${each.query} | extend condition = "${each.name}", severity = "${each.severity}", advice = "${each.description}"'
)
var query = join(
  [
    labelled[0]
    join(map(skip(labelled, 1), each => '| union (${each})'), '\n')
    '| extend pool = iff(isempty(pool), "all", pool), silent_vms = iff(isempty(silent_vms), "none", silent_vms)'
    '| project ${join(dimensions, ', ')}'
  ],
  '\n'
)

resource actionGroup 'Microsoft.Insights/actionGroups@2023-01-01' = {
  name: name
  location: 'global'
  properties: {
    groupShortName: 'fleetkeeper'
    enabled: true
    emailReceivers: [
      for (email, index) in emails: { name: 'email-${index}', emailAddress: email, useCommonAlertSchema: true }
    ]
  }
}

// Azure charges for each rule, so one rule tests every condition. Each combination of the dimensions' values is
// an alert of its own, which fires and resolves by itself, and its mail shows those values.
resource alert 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = {
  name: '${name}-conditions'
  location: location
  kind: 'LogAlert'
  properties: {
    displayName: 'Fleetkeeper needs attention'
    description: 'The dimensions name the condition and the pool, and say what to do.'
    severity: 1
    enabled: true
    scopes: [insightsId]
    evaluationFrequency: 'PT5M'
    windowSize: 'PT15M'
    autoMitigate: true
    skipQueryValidation: true // A new workspace has no tables yet.
    criteria: {
      allOf: [
        {
          query: query
          timeAggregation: 'Count'
          operator: 'GreaterThan'
          threshold: 0
          dimensions: map(dimensions, column => { name: column, operator: 'Include', values: ['*'] })
          failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
        }
      ]
    }
    actions: { actionGroups: [actionGroup.id] }
  }
}

output actionGroupId string = actionGroup.id

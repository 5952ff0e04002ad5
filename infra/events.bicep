// Event Grid's delivery of one subscription's events to the app. A hook applies this as a deployment stack.
// It is apart from roles.bicep because events are only hints: a failure here must not hold back the app's rights.
targetScope = 'subscription'

@description('The function app. Names everything made here.')
@minLength(3)
@maxLength(20)
param appName string

@description('Resource id of the app\'s storage account.')
@minLength(1)
@maxLength(300)
param storageId string

@description('Resource id of the action group that hears of dropped events.')
@minLength(1)
@maxLength(300)
param actionGroupId string

@description('The names of the watched resource groups.')
@minLength(1)
@maxLength(102)
param groups array

@description('Each is {source, topicType, group, name, ours}: a system topic, where it lives, and whether this stack owns it.')
@minLength(1)
@maxLength(104)
param topics array

// Matches scale sets, the plain VMs of Flexible ones, and the VMs that Fleetkeeper creates.
var compute = '/providers/Microsoft.Compute/virtualMachine'

// Microsoft documents filters on `data` for CloudEvents, and none on `subject`.
// A filter holds 25 values at most. Past that the app sorts out other groups' events itself.
var inWatchedGroups = length(groups) > 20
  ? []
  : [
      {
        operatorType: 'StringBeginsWith'
        key: 'data.resourceInfo.id'
        values: map(groups, group => '${subscription().id}/resourceGroups/${group}${compute}')
      }
    ]

var eventTypes = {
  'Microsoft.Resources.ResourceGroups': [
    'Microsoft.Resources.ResourceWriteSuccess'
    'Microsoft.Resources.ResourceWriteFailure'
    'Microsoft.Resources.ResourceWriteCancel'
    'Microsoft.Resources.ResourceDeleteSuccess'
    'Microsoft.Resources.ResourceDeleteFailure'
    'Microsoft.Resources.ResourceDeleteCancel'
    'Microsoft.Resources.ResourceActionSuccess'
    'Microsoft.Resources.ResourceActionFailure'
    'Microsoft.Resources.ResourceActionCancel'
  ]
  'Microsoft.ResourceNotifications.HealthResources': [
    'Microsoft.ResourceNotifications.HealthResources.ResourceAnnotated'
    'Microsoft.ResourceNotifications.HealthResources.AvailabilityStatusChanged'
  ]
  'Microsoft.ResourceNotifications.MaintenanceResources': [
    'Microsoft.ResourceNotifications.MaintenanceResources.ScheduledEventEmitted'
  ]
}

module feeds 'modules/feed.bicep' = [
  for topic in topics: {
    scope: resourceGroup(topic.group)
    name: '${appName}-${uniqueString(topic.source, topic.topicType)}'
    params: {
      appName: appName
      storageId: storageId
      actionGroupId: actionGroupId
      topic: topic
      filter: union(
        { includedEventTypes: eventTypes[topic.topicType] },
        topic.topicType == 'Microsoft.Resources.ResourceGroups'
          ? { subjectBeginsWith: '${topic.source}${compute}', isSubjectCaseSensitive: false }
          : { advancedFilters: inWatchedGroups }
      )
    }
  }
]

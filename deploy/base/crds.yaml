# Generated from Towline's own types by `make crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: anchors.towline.dev
  labels:
    app.kubernetes.io/managed-by: towline
spec:
  group: towline.dev
  names:
    kind: Anchor
    listKind: AnchorList
    plural: anchors
    singular: anchor
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Stands in for children that can have no owner reference, to witness an orphan delete.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controllers.towline.dev
  labels:
    app.kubernetes.io/managed-by: towline
spec:
  group: towline.dev
  names:
    categories:
    - towline
    kind: Controller
    listKind: ControllerList
    plural: controllers
    singular: controller
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent.kind
      name: Parent
      type: string
    - jsonPath: .spec.revision
      name: Revision
      type: string
    - jsonPath: .status.conditions[?(@.type=="Synced")].status
      name: Synced
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Why
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One controller of a Towline operator.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What one controller may read and write. It is generated from the operator.
            properties:
              annotations:
                description: Annotations that its parents have, each as "key" or "key=value".
                items:
                  type: string
                type: array
              attemptSeconds:
                default: 60
                description: How long one reconcile may take before it is given up and tried again.
                exclusiveMinimum: true
                minimum: 0
                type: number
              beforeDelete:
                description: Whether its children must outlast a foreground delete, and so have no owner reference.
                type: boolean
              childNamespaces:
                default: []
                description: Where else a namespaced parent's children may go. "*" means anywhere.
                items:
                  type: string
                type: array
              children:
                default: []
                description: The only kinds that it may write.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              deletes:
                description: The only related kinds that it may delete.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              finalizer:
                default: false
                description: Whether every parent needs a finalizer.
                type: boolean
              history:
                default: false
                description: Whether its parents' CRD has room for status.towlineHistory.
                type: boolean
              namespaces:
                default: []
                description: Where its parents are. Empty means everywhere.
                items:
                  type: string
                type: array
              onLeave:
                description: Whether a parent that stops matching is finalized, and its children deleted.
                enum:
                - delete
                type: string
              operator:
                description: The operator that the controller is part of.
                type: string
              parent:
                description: The kind that it reconciles.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                required:
                - apiVersion
                - kind
                type: object
              patches:
                description: The only related kinds that it may patch.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              patchesParent:
                default: false
                description: Whether its renders may change the parent's own spec and metadata.
                type: boolean
              probes:
                description: What the watcher has the renderers run, outside any reconcile.
                items:
                  description: A function that runs for each parent on a schedule of its own.
                  properties:
                    everySeconds:
                      exclusiveMinimum: true
                      minimum: 0
                      type: number
                    name:
                      type: string
                    timeoutSeconds:
                      exclusiveMinimum: true
                      minimum: 0
                      type: number
                  required:
                  - everySeconds
                  - name
                  - timeoutSeconds
                  type: object
                type: array
              records:
                description: Whether it keeps records of its parents, in Secrets in the Controller's own namespace.
                type: boolean
              related:
                default: []
                description: The kinds that its renders may look up.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              relatedNamespaces:
                description: Where else a namespaced parent's renders may look. "*" means anywhere.
                items:
                  type: string
                type: array
              resyncSeconds:
                default: 600
                description: How often a settled parent is reconciled anyway. 0 means never.
                minimum: 0
                type: number
              revision:
                default: dev
                description: Only renderers of this revision get its work.
                type: string
              rollout:
                description: How fast a release reaches its parents. With none, it reaches all at once.
                properties:
                  batch:
                    description: 'How many parents at a time: a count, or a share such as "10%".'
                    pattern: ^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$
                    type: string
                  timeoutSeconds:
                    description: How long a batch has to be Ready again.
                    exclusiveMinimum: true
                    minimum: 0
                    type: number
                required:
                - batch
                - timeoutSeconds
                type: object
              selector:
                default: ''
                description: A label selector that its parents match.
                type: string
              shards:
                default: 1
                description: How many shares its parents are divided into, among the watchers.
                maximum: 64
                minimum: 1
                type: integer
              status:
                default: true
                description: Whether Towline writes its parents' status.
                type: boolean
            required:
            - operator
            - parent
            type: object
          status:
            description: Whether the controller is being served.
            properties:
              childKinds:
                default: []
                description: Every kind that may still have children, those of earlier revisions too.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              conditions:
                default: []
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      default: ''
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              namespaces:
                default: []
                description: Where parents may hold its finalizer, by earlier revisions too. "*" means anywhere.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                type: integer
              observedSpec:
                description: The spec of that generation. It stays in effect until a newer revision has a renderer.
                properties:
                  annotations:
                    description: Annotations that its parents have, each as "key" or "key=value".
                    items:
                      type: string
                    type: array
                  attemptSeconds:
                    default: 60
                    description: How long one reconcile may take before it is given up and tried again.
                    exclusiveMinimum: true
                    minimum: 0
                    type: number
                  beforeDelete:
                    description: Whether its children must outlast a foreground delete, and so have no owner reference.
                    type: boolean
                  childNamespaces:
                    default: []
                    description: Where else a namespaced parent's children may go. "*" means anywhere.
                    items:
                      type: string
                    type: array
                  children:
                    default: []
                    description: The only kinds that it may write.
                    items:
                      description: A kind, at the version in which it is watched.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                    type: array
                  deletes:
                    description: The only related kinds that it may delete.
                    items:
                      description: A kind, at the version in which it is watched.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                    type: array
                  finalizer:
                    default: false
                    description: Whether every parent needs a finalizer.
                    type: boolean
                  history:
                    default: false
                    description: Whether its parents' CRD has room for status.towlineHistory.
                    type: boolean
                  namespaces:
                    default: []
                    description: Where its parents are. Empty means everywhere.
                    items:
                      type: string
                    type: array
                  onLeave:
                    description: Whether a parent that stops matching is finalized, and its children deleted.
                    enum:
                    - delete
                    type: string
                  operator:
                    description: The operator that the controller is part of.
                    type: string
                  parent:
                    description: The kind that it reconciles.
                    properties:
                      apiVersion:
                        type: string
                      kind:
                        type: string
                    required:
                    - apiVersion
                    - kind
                    type: object
                  patches:
                    description: The only related kinds that it may patch.
                    items:
                      description: A kind, at the version in which it is watched.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                    type: array
                  patchesParent:
                    default: false
                    description: Whether its renders may change the parent's own spec and metadata.
                    type: boolean
                  probes:
                    description: What the watcher has the renderers run, outside any reconcile.
                    items:
                      description: A function that runs for each parent on a schedule of its own.
                      properties:
                        everySeconds:
                          exclusiveMinimum: true
                          minimum: 0
                          type: number
                        name:
                          type: string
                        timeoutSeconds:
                          exclusiveMinimum: true
                          minimum: 0
                          type: number
                      required:
                      - everySeconds
                      - name
                      - timeoutSeconds
                      type: object
                    type: array
                  records:
                    description: Whether it keeps records of its parents, in Secrets in the Controller's own namespace.
                    type: boolean
                  related:
                    default: []
                    description: The kinds that its renders may look up.
                    items:
                      description: A kind, at the version in which it is watched.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                    type: array
                  relatedNamespaces:
                    description: Where else a namespaced parent's renders may look. "*" means anywhere.
                    items:
                      type: string
                    type: array
                  resyncSeconds:
                    default: 600
                    description: How often a settled parent is reconciled anyway. 0 means never.
                    minimum: 0
                    type: number
                  revision:
                    default: dev
                    description: Only renderers of this revision get its work.
                    type: string
                  rollout:
                    description: How fast a release reaches its parents. With none, it reaches all at once.
                    properties:
                      batch:
                        description: 'How many parents at a time: a count, or a share such as "10%".'
                        pattern: ^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$
                        type: string
                      timeoutSeconds:
                        description: How long a batch has to be Ready again.
                        exclusiveMinimum: true
                        minimum: 0
                        type: number
                    required:
                    - batch
                    - timeoutSeconds
                    type: object
                  selector:
                    default: ''
                    description: A label selector that its parents match.
                    type: string
                  shards:
                    default: 1
                    description: How many shares its parents are divided into, among the watchers.
                    maximum: 64
                    minimum: 1
                    type: integer
                  status:
                    default: true
                    description: Whether Towline writes its parents' status.
                    type: boolean
                required:
                - operator
                - parent
                type: object
              patchKinds:
                description: Every kind that may still carry its patches, those of earlier revisions too.
                items:
                  description: A kind, at the version in which it is watched.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              records:
                description: Whether any records may be left, those of earlier revisions too.
                type: boolean
              release:
                description: The code that renders now, and how far it has got.
                properties:
                  approved:
                    default: []
                    description: The ids of the losses that are approved, and have yet to happen.
                    items:
                      type: string
                    type: array
                  approvedSlots:
                    default: []
                    description: The slots whose losses are approved in the parents that it has yet to reach.
                    items:
                      type: string
                    type: array
                  batch:
                    default: 0
                    description: Counts the batches.
                    type: integer
                  build:
                    description: A digest of the operator's code.
                    type: string
                  erasable:
                    default: 0
                    description: How many parents are left alone, since a write would erase `erasableFields`.
                    type: integer
                  erasableFields:
                    default: []
                    items:
                      type: string
                    type: array
                  examined:
                    default: false
                    description: Whether it has rendered every parent.
                    type: boolean
                  excused:
                    default: []
                    description: Digests of the parents that an approval has told it not to wait for.
                    items:
                      type: string
                    type: array
                  held:
                    default: 0
                    description: How many losses wait for approval.
                    type: integer
                  heldObjects:
                    default: []
                    description: The objects of the first few.
                    items:
                      type: string
                    type: array
                  holds:
                    default: []
                    description: The first 2,000.
                    items:
                      description: A loss that waits for approval.
                      properties:
                        id:
                          description: A digest of its parent, a dot, and a digest of the loss.
                          type: string
                        loss:
                          description: What Towline would do.
                          type: string
                        object:
                          type: string
                        parent:
                          type: string
                        slot:
                          type: string
                      required:
                      - id
                      - loss
                      - object
                      - parent
                      - slot
                      type: object
                    type: array
                  members:
                    default: []
                    description: Digests of the parents in this batch.
                    items:
                      type: string
                    type: array
                  number:
                    description: Counts the releases, rollbacks too.
                    type: integer
                  parents:
                    default: 0
                    description: While it is not Complete.
                    type: integer
                  pending:
                    default: 0
                    description: How many parents it would change, and has not reached.
                    type: integer
                  phase:
                    default: Progressing
                    enum:
                    - Complete
                    - Halted
                    - Progressing
                    type: string
                  previous:
                    default: ''
                    description: How the release before marked the children that it wrote.
                    type: string
                  reachedAt:
                    default: 0
                    description: Since when it has waited for those that are not Ready, in seconds since 1970.
                    type: integer
                  revision:
                    type: string
                  scope:
                    default: ''
                    description: A digest of the last selectors that were seen to leave out no parent that was served.
                    type: string
                  spent:
                    description: Digests of the approvals that have been acted on, by this release or an earlier one.
                    items:
                      type: string
                    type: array
                  startedAt:
                    default: 0
                    description: |-
                      When it took effect, or else the first of the releases before it that never became Complete.

                      In seconds since 1970. A parent that was Ready then must be Ready again.
                    type: integer
                  unready:
                    default: []
                    description: The first few parents that were Ready before it, and are not now.
                    items:
                      type: string
                    type: array
                required:
                - build
                - number
                - revision
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

# Generated from the code by `TRIMTAB_UPDATE=1 cargo test`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterobjectdeployments.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: ClusterObjectDeployment
    plural: clusterobjectdeployments
    shortNames:
    - cod
    singular: clusterobjectdeployment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Available')].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=='Progressing')].reason
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A release. Each change to its template makes a new ClusterObjectSet.
        properties:
          spec:
            description: What to roll out, and how freely.
            properties:
              allowLosses:
                description: The ids of losses that may go ahead, as plans and status.heldLosses print them.
                items:
                  description: |-
                    Names one step's loss, whichever revision or teardown has that step. It comes from the object's
                    uid and from what would be lost with it, so it fits no other loss. It is a stored format.
                  pattern: ^d[0-9a-z]{11}$
                  type: string
                maxItems: 1000
                type: array
              approvedPlan:
                description: In Approve mode, the status.planHash that may go ahead.
                nullable: true
                type: string
              failFastAfter:
                description: >-
                  How long a new Pod may crash or be unable to start before its revision has
                  failed, such as 30s.
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                type: string
              guardData:
                description: |-
                  Holds every step that would lose data until it is allowed, whoever wrote or deleted the
                  deployment. It is on unless it is false.
                nullable: true
                type: boolean
              mode:
                default: Enforce
                description: |-
                  Enforce rolls out and repairs. Observe reports, and writes nothing. Approve repairs, and
                  makes a new revision only once approvedPlan names its plan.
                enum:
                - Enforce
                - Observe
                - Approve
                type: string
              onFailure:
                description: |-
                  What follows once waiting cannot help a revision, or it has passed its deadline or
                  failFastAfter. Stay, the default, leaves it as it is. RollBack rolls out the last revision that
                  completed, and does not try the template again until it changes or a command applies it.
                enum:
                - Stay
                - RollBack
                type: string
              progressDeadlineMinutes:
                description: >-
                  How long a revision may take before Progressing reports
                  ProgressDeadlineExceeded.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              recordLabels:
                additionalProperties:
                  type: string
                description: >-
                  Labels for the release's revisions, bundles and witnesses, such as a policy
                  asks for.
                type: object
              revisionHistoryLimit:
                default: 5
                description: How many archived revisions are kept.
                format: int32
                maximum: 50.0
                minimum: 0.0
                type: integer
              template:
                description: What the next revision holds. Any change to it makes one.
                properties:
                  metadata:
                    description: Copied to each revision.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The revision's annotations.
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: The revision's labels.
                        nullable: true
                        type: object
                    type: object
                  spec:
                    description: The revision's spec, less its group, revision and lifecycleState.
                    properties:
                      collisionProtection:
                        description: >-
                          What to do with an object that exists and is not the release's. The default is
                          Prevent.
                        enum:
                        - Prevent
                        - IfNoController
                        - None
                        type: string
                      defaultNamespace:
                        description: The namespace of namespaced objects that name none.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      phases:
                        description: The phases, in order. Each is written once those before it are ready.
                        items:
                          description: >-
                            Objects that are written together, and must all be ready before the next phase
                            starts.
                          properties:
                            bundles:
                              description: Secrets that hold many objects each, as the command line writes them.
                              items:
                                description: >-
                                  An immutable Secret of type trimtab.dev/bundle, or a key of the one that the
                                  annotation trimtab.dev/source names.
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  namespace:
                                    description: The Secret's namespace. The default is trimtab-system.
                                    maxLength: 63
                                    minLength: 1
                                    nullable: true
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 1024
                              nullable: true
                              type: array
                            collisionProtection:
                              description: Overrides the revision's collisionProtection.
                              enum:
                              - Prevent
                              - IfNoController
                              - None
                              type: string
                            name:
                              description: A DNS label, unique in the revision.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            objects:
                              description: Single objects, inline or in Secrets.
                              items:
                                description: One object, with its own settings.
                                properties:
                                  assertions:
                                    description: When this object counts as ready, together with the probes that select it.
                                    items:
                                      description: One thing that must be true of a live object.
                                      properties:
                                        cel:
                                          description: A CEL expression is true.
                                          nullable: true
                                          properties:
                                            expression:
                                              description: The expression. `self` is the live object.
                                              maxLength: 1024
                                              minLength: 1
                                              type: string
                                            message:
                                              description: What to report while it is false.
                                              nullable: true
                                              type: string
                                          required:
                                          - expression
                                          type: object
                                        conditionEqual:
                                          description: A status condition has a given status.
                                          nullable: true
                                          properties:
                                            status:
                                              description: The status that it must have, such as "True".
                                              type: string
                                            type:
                                              description: The condition's type, such as Available.
                                              type: string
                                          required:
                                          - status
                                          - type
                                          type: object
                                        fieldValue:
                                          description: A field has a given value.
                                          nullable: true
                                          properties:
                                            fieldPath:
                                              description: The field's path, such as status.phase.
                                              type: string
                                            value:
                                              description: The value. A number or a boolean is compared as it is written.
                                              type: string
                                          required:
                                          - fieldPath
                                          - value
                                          type: object
                                        fieldsEqual:
                                          description: Two fields exist and are equal.
                                          nullable: true
                                          properties:
                                            fieldA:
                                              description: A field's path, such as status.replicas.
                                              type: string
                                            fieldB:
                                              description: Another field's path.
                                              type: string
                                          required:
                                          - fieldA
                                          - fieldB
                                          type: object
                                        type:
                                          description: Which of the other fields is set.
                                          enum:
                                          - ConditionEqual
                                          - FieldsEqual
                                          - FieldValue
                                          - CEL
                                          type: string
                                      required:
                                      - type
                                      type: object
                                      x-kubernetes-validations:
                                      - message: set conditionEqual, which type names
                                        rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                                      - message: set fieldsEqual, which type names
                                        rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                                      - message: set fieldValue, which type names
                                        rule: has(self.fieldValue) || self.type != 'FieldValue'
                                      - message: set cel, which type names
                                        rule: has(self.cel) || self.type != 'CEL'
                                    maxItems: 16
                                    nullable: true
                                    type: array
                                  collisionProtection:
                                    description: Overrides the phase's and the revision's collisionProtection.
                                    enum:
                                    - Prevent
                                    - IfNoController
                                    - None
                                    type: string
                                  object:
                                    description: The manifest itself.
                                    type: object
                                    x-kubernetes-embedded-resource: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  ref:
                                    description: A key of a Secret that holds the manifest as JSON, gzipped or not.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key in the Secret's data.
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      namespace:
                                        description: The Secret's namespace. The default is trimtab-system.
                                        maxLength: 63
                                        minLength: 1
                                        nullable: true
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set either object or ref
                                  rule: has(self.object) != has(self.ref)
                              maxItems: 256
                              nullable: true
                              type: array
                          required:
                          - name
                          type: object
                        maxItems: 256
                        nullable: true
                        type: array
                        x-kubernetes-validations:
                        - message: give each phase a name of its own
                          rule: self.all(a, self.exists_one(b, a.name == b.name))
                      progressionProbes:
                        description: >-
                          When objects count as ready. They replace the built-in rules for the objects
                          that they select.
                        items:
                          description: Assertions that the selected objects must pass.
                          properties:
                            assertions:
                              description: What must hold. All must.
                              items:
                                description: One thing that must be true of a live object.
                                properties:
                                  cel:
                                    description: A CEL expression is true.
                                    nullable: true
                                    properties:
                                      expression:
                                        description: The expression. `self` is the live object.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                      message:
                                        description: What to report while it is false.
                                        nullable: true
                                        type: string
                                    required:
                                    - expression
                                    type: object
                                  conditionEqual:
                                    description: A status condition has a given status.
                                    nullable: true
                                    properties:
                                      status:
                                        description: The status that it must have, such as "True".
                                        type: string
                                      type:
                                        description: The condition's type, such as Available.
                                        type: string
                                    required:
                                    - status
                                    - type
                                    type: object
                                  fieldValue:
                                    description: A field has a given value.
                                    nullable: true
                                    properties:
                                      fieldPath:
                                        description: The field's path, such as status.phase.
                                        type: string
                                      value:
                                        description: The value. A number or a boolean is compared as it is written.
                                        type: string
                                    required:
                                    - fieldPath
                                    - value
                                    type: object
                                  fieldsEqual:
                                    description: Two fields exist and are equal.
                                    nullable: true
                                    properties:
                                      fieldA:
                                        description: A field's path, such as status.replicas.
                                        type: string
                                      fieldB:
                                        description: Another field's path.
                                        type: string
                                    required:
                                    - fieldA
                                    - fieldB
                                    type: object
                                  type:
                                    description: Which of the other fields is set.
                                    enum:
                                    - ConditionEqual
                                    - FieldsEqual
                                    - FieldValue
                                    - CEL
                                    type: string
                                required:
                                - type
                                type: object
                                x-kubernetes-validations:
                                - message: set conditionEqual, which type names
                                  rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                                - message: set fieldsEqual, which type names
                                  rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                                - message: set fieldValue, which type names
                                  rule: has(self.fieldValue) || self.type != 'FieldValue'
                                - message: set cel, which type names
                                  rule: has(self.cel) || self.type != 'CEL'
                              maxItems: 20
                              minItems: 1
                              type: array
                            selector:
                              description: Which objects the probe judges.
                              properties:
                                groupKind:
                                  description: The kind to select.
                                  nullable: true
                                  properties:
                                    group:
                                      description: The API group. It is empty or absent for the core group.
                                      nullable: true
                                      type: string
                                    kind:
                                      description: The kind, such as Deployment.
                                      type: string
                                  required:
                                  - kind
                                  type: object
                                label:
                                  description: The labels to select.
                                  nullable: true
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                type:
                                  description: Which of the other fields is set.
                                  enum:
                                  - GroupKind
                                  - Label
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: "set the one field that type names: groupKind or label"
                                rule: >-
                                  has(self.groupKind) == (self.type == 'GroupKind') && has(self.label) ==
                                  (self.type == 'Label')
                          required:
                          - assertions
                          - selector
                          type: object
                        maxItems: 64
                        nullable: true
                        type: array
                      serviceAccount:
                        description: |-
                          The account as which every object is read and written, and every bundle is fetched. The
                          revision may then name Secrets only in the account's namespace.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: Its namespace.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: 0
            description: Where the release stands.
            nullable: true
            properties:
              conditions:
                description: |-
                  Progressing follows the template's revision, Available the health of the objects, and
                  Converged whether any step is pending.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              heldLosses:
                description: >-
                  The steps that would lose data, now or later in the rollout, and have not been
                  allowed.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: The number of all such steps.
                    format: int32
                    type: integer
                  hash:
                    default: ""
                    description: |-
                      Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
                      through `trimtab approve`.
                    type: string
                  observedPermissions:
                    default: ""
                    description: |-
                      A digest of the permissions that this has taken into account, since an annotation changes no
                      generation.
                    type: string
                  steps:
                    default: []
                    description: The first 50 steps, each with what it would lose and the id of that loss.
                    items:
                      type: string
                    type: array
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              pending:
                description: The first 50 steps that have not run.
                items:
                  type: string
                type: array
              pendingCount:
                default: 0
                description: The number of all such steps.
                format: int32
                type: integer
              planHash:
                description: >-
                  The hash of the pending plan, for spec.approvedPlan. It is set in Observe and
                  Approve modes.
                nullable: true
                type: string
              revision:
                description: The number of the newest active revision.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ClusterObjectDeployment
        type: object
        x-kubernetes-validations:
        - message: >-
            use a name of at most 52 lower-case letters, digits and hyphens, which starts
            with a letter
          rule: >-
            self.metadata.name.size() <= 52 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterobjectsets.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: ClusterObjectSet
    plural: clusterobjectsets
    shortNames:
    - cos
    singular: clusterobjectset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lifecycleState
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An immutable, numbered revision of a release's objects, rolled out phase by
          phase.
        properties:
          spec:
            description: Which revision this is, and what it holds.
            properties:
              collisionProtection:
                description: >-
                  What to do with an object that exists and is not the release's. The default is
                  Prevent.
                enum:
                - Prevent
                - IfNoController
                - None
                type: string
              defaultNamespace:
                description: The namespace of namespaced objects that name none.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              group:
                description: >-
                  The release whose revision this is. Left out, the set is a release of its own,
                  under its name.
                maxLength: 52
                nullable: true
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              lifecycleState:
                default: Active
                description: Archiving deletes what no active revision holds, and cannot be undone.
                enum:
                - Active
                - Archived
                type: string
              phases:
                description: The phases, in order. Each is written once those before it are ready.
                items:
                  description: >-
                    Objects that are written together, and must all be ready before the next phase
                    starts.
                  properties:
                    bundles:
                      description: Secrets that hold many objects each, as the command line writes them.
                      items:
                        description: >-
                          An immutable Secret of type trimtab.dev/bundle, or a key of the one that the
                          annotation trimtab.dev/source names.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace. The default is trimtab-system.
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 1024
                      nullable: true
                      type: array
                    collisionProtection:
                      description: Overrides the revision's collisionProtection.
                      enum:
                      - Prevent
                      - IfNoController
                      - None
                      type: string
                    name:
                      description: A DNS label, unique in the revision.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    objects:
                      description: Single objects, inline or in Secrets.
                      items:
                        description: One object, with its own settings.
                        properties:
                          assertions:
                            description: When this object counts as ready, together with the probes that select it.
                            items:
                              description: One thing that must be true of a live object.
                              properties:
                                cel:
                                  description: A CEL expression is true.
                                  nullable: true
                                  properties:
                                    expression:
                                      description: The expression. `self` is the live object.
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                    message:
                                      description: What to report while it is false.
                                      nullable: true
                                      type: string
                                  required:
                                  - expression
                                  type: object
                                conditionEqual:
                                  description: A status condition has a given status.
                                  nullable: true
                                  properties:
                                    status:
                                      description: The status that it must have, such as "True".
                                      type: string
                                    type:
                                      description: The condition's type, such as Available.
                                      type: string
                                  required:
                                  - status
                                  - type
                                  type: object
                                fieldValue:
                                  description: A field has a given value.
                                  nullable: true
                                  properties:
                                    fieldPath:
                                      description: The field's path, such as status.phase.
                                      type: string
                                    value:
                                      description: The value. A number or a boolean is compared as it is written.
                                      type: string
                                  required:
                                  - fieldPath
                                  - value
                                  type: object
                                fieldsEqual:
                                  description: Two fields exist and are equal.
                                  nullable: true
                                  properties:
                                    fieldA:
                                      description: A field's path, such as status.replicas.
                                      type: string
                                    fieldB:
                                      description: Another field's path.
                                      type: string
                                  required:
                                  - fieldA
                                  - fieldB
                                  type: object
                                type:
                                  description: Which of the other fields is set.
                                  enum:
                                  - ConditionEqual
                                  - FieldsEqual
                                  - FieldValue
                                  - CEL
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: set conditionEqual, which type names
                                rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                              - message: set fieldsEqual, which type names
                                rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                              - message: set fieldValue, which type names
                                rule: has(self.fieldValue) || self.type != 'FieldValue'
                              - message: set cel, which type names
                                rule: has(self.cel) || self.type != 'CEL'
                            maxItems: 16
                            nullable: true
                            type: array
                          collisionProtection:
                            description: Overrides the phase's and the revision's collisionProtection.
                            enum:
                            - Prevent
                            - IfNoController
                            - None
                            type: string
                          object:
                            description: The manifest itself.
                            type: object
                            x-kubernetes-embedded-resource: true
                            x-kubernetes-preserve-unknown-fields: true
                          ref:
                            description: A key of a Secret that holds the manifest as JSON, gzipped or not.
                            nullable: true
                            properties:
                              key:
                                description: The key in the Secret's data.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: The Secret's namespace. The default is trimtab-system.
                                maxLength: 63
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set either object or ref
                          rule: has(self.object) != has(self.ref)
                      maxItems: 256
                      nullable: true
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 256
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: give each phase a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              progressionProbes:
                description: >-
                  When objects count as ready. They replace the built-in rules for the objects
                  that they select.
                items:
                  description: Assertions that the selected objects must pass.
                  properties:
                    assertions:
                      description: What must hold. All must.
                      items:
                        description: One thing that must be true of a live object.
                        properties:
                          cel:
                            description: A CEL expression is true.
                            nullable: true
                            properties:
                              expression:
                                description: The expression. `self` is the live object.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              message:
                                description: What to report while it is false.
                                nullable: true
                                type: string
                            required:
                            - expression
                            type: object
                          conditionEqual:
                            description: A status condition has a given status.
                            nullable: true
                            properties:
                              status:
                                description: The status that it must have, such as "True".
                                type: string
                              type:
                                description: The condition's type, such as Available.
                                type: string
                            required:
                            - status
                            - type
                            type: object
                          fieldValue:
                            description: A field has a given value.
                            nullable: true
                            properties:
                              fieldPath:
                                description: The field's path, such as status.phase.
                                type: string
                              value:
                                description: The value. A number or a boolean is compared as it is written.
                                type: string
                            required:
                            - fieldPath
                            - value
                            type: object
                          fieldsEqual:
                            description: Two fields exist and are equal.
                            nullable: true
                            properties:
                              fieldA:
                                description: A field's path, such as status.replicas.
                                type: string
                              fieldB:
                                description: Another field's path.
                                type: string
                            required:
                            - fieldA
                            - fieldB
                            type: object
                          type:
                            description: Which of the other fields is set.
                            enum:
                            - ConditionEqual
                            - FieldsEqual
                            - FieldValue
                            - CEL
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: set conditionEqual, which type names
                          rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                        - message: set fieldsEqual, which type names
                          rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                        - message: set fieldValue, which type names
                          rule: has(self.fieldValue) || self.type != 'FieldValue'
                        - message: set cel, which type names
                          rule: has(self.cel) || self.type != 'CEL'
                      maxItems: 20
                      minItems: 1
                      type: array
                    selector:
                      description: Which objects the probe judges.
                      properties:
                        groupKind:
                          description: The kind to select.
                          nullable: true
                          properties:
                            group:
                              description: The API group. It is empty or absent for the core group.
                              nullable: true
                              type: string
                            kind:
                              description: The kind, such as Deployment.
                              type: string
                          required:
                          - kind
                          type: object
                        label:
                          description: The labels to select.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        type:
                          description: Which of the other fields is set.
                          enum:
                          - GroupKind
                          - Label
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: "set the one field that type names: groupKind or label"
                        rule: >-
                          has(self.groupKind) == (self.type == 'GroupKind') && has(self.label) ==
                          (self.type == 'Label')
                  required:
                  - assertions
                  - selector
                  type: object
                maxItems: 64
                nullable: true
                type: array
              revision:
                description: The revision's number in its release. Gaps are fine.
                format: int64
                maximum: 9999999999.0
                minimum: 1.0
                type: integer
              serviceAccount:
                description: |-
                  The account as which every object is read and written, and every bundle is fetched. The
                  revision may then name Secrets only in the account's namespace.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
            required:
            - revision
            type: object
            x-kubernetes-validations:
            - message: "group is immutable: make a new set"
              rule: >-
                has(self.group) == has(oldSelf.group) && (!has(self.group) || self.group ==
                oldSelf.group)
            - message: "revision is immutable: make a new set"
              rule: self.revision == oldSelf.revision
            - message: "defaultNamespace is immutable: make a new revision"
              rule: >-
                has(self.defaultNamespace) == has(oldSelf.defaultNamespace) &&
                (!has(self.defaultNamespace) || self.defaultNamespace == oldSelf.defaultNamespace)
            - message: "serviceAccount is immutable: make a new revision"
              rule: >-
                has(self.serviceAccount) == has(oldSelf.serviceAccount) &&
                (!has(self.serviceAccount) || self.serviceAccount == oldSelf.serviceAccount)
            - message: "phases are immutable: make a new revision"
              rule: >-
                has(self.phases) == has(oldSelf.phases) && (!has(self.phases) || self.phases ==
                oldSelf.phases)
            - message: "an archived revision cannot become active again: make a new revision"
              rule: oldSelf.lifecycleState != 'Archived' || self.lifecycleState == 'Archived'
          status:
            default:
              observedGeneration: 0
            description: How far the revision has come.
            nullable: true
            properties:
              completedAt:
                description: When every phase was first ready. It never changes.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready says whether every object is in sync and ready, and what is in the way if
                  not.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              directive:
                description: The latest command-line flags that the revision has acted on.
                nullable: true
                properties:
                  id:
                    description: The id in the deployment's trimtab.dev/directive annotation.
                    type: string
                  lapsed:
                    default: false
                    description: Whether the revision has been ready since, which ends the flags' effect.
                    type: boolean
                required:
                - id
                type: object
              gatesSkipped:
                description: Whether the revision has written phases without waiting for earlier ones.
                type: boolean
              held:
                description: >-
                  Whether a pause, a mode or a loss of data holds the revision, so that its
                  deadline does not count.
                type: boolean
              heldLosses:
                description: >-
                  The release's steps that would lose data, while this revision waits for one to
                  be allowed.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: The number of all such steps.
                    format: int32
                    type: integer
                  hash:
                    default: ""
                    description: |-
                      Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
                      through `trimtab approve`.
                    type: string
                  observedPermissions:
                    default: ""
                    description: |-
                      A digest of the permissions that this has taken into account, since an annotation changes no
                      generation.
                    type: string
                  steps:
                    default: []
                    description: The first 50 steps, each with what it would lose and the id of that loss.
                    items:
                      type: string
                    type: array
                type: object
              objectCounts:
                description: The objects of all phases.
                nullable: true
                properties:
                  notChecked:
                    description: "Those of the ready ones that are only taken to be: they have no status, or none that a rule can read."
                    format: int32
                    type: integer
                  present:
                    default: 0
                    description: Those that exist, or have run.
                    format: int32
                    type: integer
                  ready:
                    default: 0
                    description: Those that match their manifests and are ready.
                    format: int32
                    type: integer
                  synced:
                    default: 0
                    description: Those that match their manifests.
                    format: int32
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: int32
                    type: integer
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              observedPhases:
                description: The state of each phase.
                items:
                  description: The state of one phase.
                  properties:
                    completedAt:
                      description: When the phase was first ready. It never changes.
                      format: date-time
                      nullable: true
                      type: string
                    digest:
                      description: A hash of its objects, from when they were first read. It never changes.
                      maxLength: 128
                      nullable: true
                      type: string
                    message:
                      description: What is in the way.
                      type: string
                    name:
                      description: The phase's name.
                      maxLength: 63
                      type: string
                    objectCounts:
                      description: The objects of this phase.
                      nullable: true
                      properties:
                        notChecked:
                          description: "Those of the ready ones that are only taken to be: they have no status, or none that a rule can read."
                          format: int32
                          type: integer
                        present:
                          default: 0
                          description: Those that exist, or have run.
                          format: int32
                          type: integer
                        ready:
                          default: 0
                          description: Those that match their manifests and are ready.
                          format: int32
                          type: integer
                        synced:
                          default: 0
                          description: Those that match their manifests.
                          format: int32
                          type: integer
                        total:
                          default: 0
                          description: All of them.
                          format: int32
                          type: integer
                      type: object
                    objectDetails:
                      description: The objects that are in the way, or worth a note. A revision lists at most 50.
                      items:
                        description: An object that is in the way, or worth a note.
                        properties:
                          apiVersion:
                            default: ""
                            description: The object's API version.
                            type: string
                          blocking:
                            default: false
                            description: Whether it keeps its phase from being ready. If not, the message is a note.
                            type: boolean
                          kind:
                            default: ""
                            description: The object's kind.
                            type: string
                          message:
                            default: ""
                            description: What is the matter.
                            type: string
                          name:
                            default: ""
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace, if its kind has them.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    status:
                      default: Pending
                      description: Where the phase stands.
                      enum:
                      - Pending
                      - Reconciling
                      - Stabilizing
                      - Ready
                      - Unknown
                      - PreconditionsNotMet
                      - InvalidSpecification
                      - Superseded
                      - Archiving
                      - Archived
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a phase's completedAt is set once, and cannot be changed or cleared
                    rule: "!has(oldSelf.completedAt) || has(self.completedAt) && self.completedAt == oldSelf.completedAt"
                  - message: a phase's digest is set once, and cannot be changed or cleared
                    rule: "!has(oldSelf.digest) || has(self.digest) && self.digest == oldSelf.digest"
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              restored:
                description: Whether the revision came from a backup, so that what it ran is not known.
                type: boolean
              resumedAt:
                description: When the time to its deadline started again, after a hold or for a new command.
                format: date-time
                nullable: true
                type: string
              runs:
                description: The outcome of each Job and hook, so that none runs twice.
                items:
                  description: One run of a Job or a hook.
                  properties:
                    digest:
                      description: The digest of its manifest.
                      type: string
                    directive:
                      description: The directive under which it failed. A later one runs it again.
                      nullable: true
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    object:
                      description: The object, as kind.group/namespace/name.
                      type: string
                    outcome:
                      description: How it went.
                      enum:
                      - Started
                      - Succeeded
                      - Failed
                      type: string
                    phase:
                      description: The phase that ran it.
                      type: string
                    uid:
                      description: The uid of the live object, if one was seen.
                      nullable: true
                      type: string
                  required:
                  - digest
                  - object
                  - outcome
                  - phase
                  type: object
                type: array
              taken:
                description: >-
                  The objects that another release took from this revision, which lets them go
                  for good.
                items:
                  type: string
                type: array
            type: object
            x-kubernetes-validations:
            - message: completedAt is set once, and cannot be changed or cleared
              rule: "!has(oldSelf.completedAt) || has(self.completedAt) && self.completedAt == oldSelf.completedAt"
            - message: an observed phase cannot be renamed or removed
              rule: "!has(oldSelf.observedPhases) || oldSelf.observedPhases.all(o, has(self.observedPhases) && self.observedPhases.exists(n, n.name == o.name))"
        required:
        - spec
        title: ClusterObjectSet
        type: object
        x-kubernetes-validations:
        - message: "a set without spec.group is a group under its own name: use at most 63 characters"
          rule: has(self.spec.group) || self.metadata.name.size() <= 63
        - message: name the set <spec.group>-<spec.revision>
          rule: "!has(self.spec.group) || self.metadata.name.startsWith(self.spec.group + '-') && self.metadata.name.substring(self.spec.group.size() + 1) == string(self.spec.revision)"
        - message: status cannot be removed
          rule: "!has(oldSelf.status) || has(self.status)"
    selectableFields:
    - jsonPath: .spec.group
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objectdeployments.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: ObjectDeployment
    plural: objectdeployments
    shortNames:
    - od
    singular: objectdeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Available')].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=='Progressing')].reason
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A release. Each change to its template makes a new ObjectSet.
        properties:
          spec:
            description: What to roll out, and how freely.
            properties:
              allowLosses:
                description: The ids of losses that may go ahead, as plans and status.heldLosses print them.
                items:
                  description: |-
                    Names one step's loss, whichever revision or teardown has that step. It comes from the object's
                    uid and from what would be lost with it, so it fits no other loss. It is a stored format.
                  pattern: ^d[0-9a-z]{11}$
                  type: string
                maxItems: 1000
                type: array
              approvedPlan:
                description: In Approve mode, the status.planHash that may go ahead.
                nullable: true
                type: string
              failFastAfter:
                description: >-
                  How long a new Pod may crash or be unable to start before its revision has
                  failed, such as 30s.
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                type: string
              guardData:
                description: |-
                  Holds every step that would lose data until it is allowed, whoever wrote or deleted the
                  deployment. It is on unless it is false.
                nullable: true
                type: boolean
              mode:
                default: Enforce
                description: |-
                  Enforce rolls out and repairs. Observe reports, and writes nothing. Approve repairs, and
                  makes a new revision only once approvedPlan names its plan.
                enum:
                - Enforce
                - Observe
                - Approve
                type: string
              onFailure:
                description: |-
                  What follows once waiting cannot help a revision, or it has passed its deadline or
                  failFastAfter. Stay, the default, leaves it as it is. RollBack rolls out the last revision that
                  completed, and does not try the template again until it changes or a command applies it.
                enum:
                - Stay
                - RollBack
                type: string
              progressDeadlineMinutes:
                description: >-
                  How long a revision may take before Progressing reports
                  ProgressDeadlineExceeded.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              recordLabels:
                additionalProperties:
                  type: string
                description: >-
                  Labels for the release's revisions, bundles and witnesses, such as a policy
                  asks for.
                type: object
              revisionHistoryLimit:
                default: 5
                description: How many archived revisions are kept.
                format: int32
                maximum: 50.0
                minimum: 0.0
                type: integer
              template:
                description: What the next revision holds. Any change to it makes one.
                properties:
                  metadata:
                    description: Copied to each revision.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The revision's annotations.
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: The revision's labels.
                        nullable: true
                        type: object
                    type: object
                  spec:
                    description: The revision's spec, less its group, revision and lifecycleState.
                    properties:
                      collisionProtection:
                        description: >-
                          What to do with an object that exists and is not the release's. The default is
                          Prevent.
                        enum:
                        - Prevent
                        - IfNoController
                        - None
                        type: string
                      defaultNamespace:
                        description: The namespace of namespaced objects that name none.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      phases:
                        description: The phases, in order. Each is written once those before it are ready.
                        items:
                          description: >-
                            Objects that are written together, and must all be ready before the next phase
                            starts.
                          properties:
                            bundles:
                              description: Secrets that hold many objects each, as the command line writes them.
                              items:
                                description: >-
                                  An immutable Secret of type trimtab.dev/bundle, or a key of the one that the
                                  annotation trimtab.dev/source names.
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  namespace:
                                    description: The Secret's namespace. It can only be the release's own.
                                    maxLength: 63
                                    minLength: 1
                                    nullable: true
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 1024
                              nullable: true
                              type: array
                            collisionProtection:
                              description: Overrides the revision's collisionProtection.
                              enum:
                              - Prevent
                              - IfNoController
                              - None
                              type: string
                            name:
                              description: A DNS label, unique in the revision.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            objects:
                              description: Single objects, inline or in Secrets.
                              items:
                                description: One object, with its own settings.
                                properties:
                                  assertions:
                                    description: When this object counts as ready, together with the probes that select it.
                                    items:
                                      description: One thing that must be true of a live object.
                                      properties:
                                        cel:
                                          description: A CEL expression is true.
                                          nullable: true
                                          properties:
                                            expression:
                                              description: The expression. `self` is the live object.
                                              maxLength: 1024
                                              minLength: 1
                                              type: string
                                            message:
                                              description: What to report while it is false.
                                              nullable: true
                                              type: string
                                          required:
                                          - expression
                                          type: object
                                        conditionEqual:
                                          description: A status condition has a given status.
                                          nullable: true
                                          properties:
                                            status:
                                              description: The status that it must have, such as "True".
                                              type: string
                                            type:
                                              description: The condition's type, such as Available.
                                              type: string
                                          required:
                                          - status
                                          - type
                                          type: object
                                        fieldValue:
                                          description: A field has a given value.
                                          nullable: true
                                          properties:
                                            fieldPath:
                                              description: The field's path, such as status.phase.
                                              type: string
                                            value:
                                              description: The value. A number or a boolean is compared as it is written.
                                              type: string
                                          required:
                                          - fieldPath
                                          - value
                                          type: object
                                        fieldsEqual:
                                          description: Two fields exist and are equal.
                                          nullable: true
                                          properties:
                                            fieldA:
                                              description: A field's path, such as status.replicas.
                                              type: string
                                            fieldB:
                                              description: Another field's path.
                                              type: string
                                          required:
                                          - fieldA
                                          - fieldB
                                          type: object
                                        type:
                                          description: Which of the other fields is set.
                                          enum:
                                          - ConditionEqual
                                          - FieldsEqual
                                          - FieldValue
                                          - CEL
                                          type: string
                                      required:
                                      - type
                                      type: object
                                      x-kubernetes-validations:
                                      - message: set conditionEqual, which type names
                                        rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                                      - message: set fieldsEqual, which type names
                                        rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                                      - message: set fieldValue, which type names
                                        rule: has(self.fieldValue) || self.type != 'FieldValue'
                                      - message: set cel, which type names
                                        rule: has(self.cel) || self.type != 'CEL'
                                    maxItems: 16
                                    nullable: true
                                    type: array
                                  collisionProtection:
                                    description: Overrides the phase's and the revision's collisionProtection.
                                    enum:
                                    - Prevent
                                    - IfNoController
                                    - None
                                    type: string
                                  object:
                                    description: The manifest itself.
                                    type: object
                                    x-kubernetes-embedded-resource: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  ref:
                                    description: A key of a Secret that holds the manifest as JSON, gzipped or not.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key in the Secret's data.
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      namespace:
                                        description: The Secret's namespace. It can only be the release's own.
                                        maxLength: 63
                                        minLength: 1
                                        nullable: true
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set either object or ref
                                  rule: has(self.object) != has(self.ref)
                              maxItems: 256
                              nullable: true
                              type: array
                          required:
                          - name
                          type: object
                        maxItems: 256
                        nullable: true
                        type: array
                        x-kubernetes-validations:
                        - message: give each phase a name of its own
                          rule: self.all(a, self.exists_one(b, a.name == b.name))
                      progressionProbes:
                        description: >-
                          When objects count as ready. They replace the built-in rules for the objects
                          that they select.
                        items:
                          description: Assertions that the selected objects must pass.
                          properties:
                            assertions:
                              description: What must hold. All must.
                              items:
                                description: One thing that must be true of a live object.
                                properties:
                                  cel:
                                    description: A CEL expression is true.
                                    nullable: true
                                    properties:
                                      expression:
                                        description: The expression. `self` is the live object.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                      message:
                                        description: What to report while it is false.
                                        nullable: true
                                        type: string
                                    required:
                                    - expression
                                    type: object
                                  conditionEqual:
                                    description: A status condition has a given status.
                                    nullable: true
                                    properties:
                                      status:
                                        description: The status that it must have, such as "True".
                                        type: string
                                      type:
                                        description: The condition's type, such as Available.
                                        type: string
                                    required:
                                    - status
                                    - type
                                    type: object
                                  fieldValue:
                                    description: A field has a given value.
                                    nullable: true
                                    properties:
                                      fieldPath:
                                        description: The field's path, such as status.phase.
                                        type: string
                                      value:
                                        description: The value. A number or a boolean is compared as it is written.
                                        type: string
                                    required:
                                    - fieldPath
                                    - value
                                    type: object
                                  fieldsEqual:
                                    description: Two fields exist and are equal.
                                    nullable: true
                                    properties:
                                      fieldA:
                                        description: A field's path, such as status.replicas.
                                        type: string
                                      fieldB:
                                        description: Another field's path.
                                        type: string
                                    required:
                                    - fieldA
                                    - fieldB
                                    type: object
                                  type:
                                    description: Which of the other fields is set.
                                    enum:
                                    - ConditionEqual
                                    - FieldsEqual
                                    - FieldValue
                                    - CEL
                                    type: string
                                required:
                                - type
                                type: object
                                x-kubernetes-validations:
                                - message: set conditionEqual, which type names
                                  rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                                - message: set fieldsEqual, which type names
                                  rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                                - message: set fieldValue, which type names
                                  rule: has(self.fieldValue) || self.type != 'FieldValue'
                                - message: set cel, which type names
                                  rule: has(self.cel) || self.type != 'CEL'
                              maxItems: 20
                              minItems: 1
                              type: array
                            selector:
                              description: Which objects the probe judges.
                              properties:
                                groupKind:
                                  description: The kind to select.
                                  nullable: true
                                  properties:
                                    group:
                                      description: The API group. It is empty or absent for the core group.
                                      nullable: true
                                      type: string
                                    kind:
                                      description: The kind, such as Deployment.
                                      type: string
                                  required:
                                  - kind
                                  type: object
                                label:
                                  description: The labels to select.
                                  nullable: true
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                type:
                                  description: Which of the other fields is set.
                                  enum:
                                  - GroupKind
                                  - Label
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: "set the one field that type names: groupKind or label"
                                rule: >-
                                  has(self.groupKind) == (self.type == 'GroupKind') && has(self.label) ==
                                  (self.type == 'Label')
                          required:
                          - assertions
                          - selector
                          type: object
                        maxItems: 64
                        nullable: true
                        type: array
                      serviceAccount:
                        description: >-
                          An account in the release's namespace, as which every object is read and
                          written. With none, no controller acts on the release
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: Its namespace.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: 0
            description: Where the release stands.
            nullable: true
            properties:
              conditions:
                description: |-
                  Progressing follows the template's revision, Available the health of the objects, and
                  Converged whether any step is pending.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              heldLosses:
                description: >-
                  The steps that would lose data, now or later in the rollout, and have not been
                  allowed.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: The number of all such steps.
                    format: int32
                    type: integer
                  hash:
                    default: ""
                    description: |-
                      Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
                      through `trimtab approve`.
                    type: string
                  observedPermissions:
                    default: ""
                    description: |-
                      A digest of the permissions that this has taken into account, since an annotation changes no
                      generation.
                    type: string
                  steps:
                    default: []
                    description: The first 50 steps, each with what it would lose and the id of that loss.
                    items:
                      type: string
                    type: array
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              pending:
                description: The first 50 steps that have not run.
                items:
                  type: string
                type: array
              pendingCount:
                default: 0
                description: The number of all such steps.
                format: int32
                type: integer
              planHash:
                description: >-
                  The hash of the pending plan, for spec.approvedPlan. It is set in Observe and
                  Approve modes.
                nullable: true
                type: string
              revision:
                description: The number of the newest active revision.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ObjectDeployment
        type: object
        x-kubernetes-validations:
        - message: >-
            use a name of at most 52 lower-case letters, digits and hyphens, which starts
            with a letter
          rule: >-
            self.metadata.name.size() <= 52 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objectsets.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: ObjectSet
    plural: objectsets
    shortNames:
    - os
    singular: objectset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lifecycleState
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An immutable, numbered revision of a release's objects, rolled out phase by
          phase.
        properties:
          spec:
            description: Which revision this is, and what it holds.
            properties:
              collisionProtection:
                description: >-
                  What to do with an object that exists and is not the release's. The default is
                  Prevent.
                enum:
                - Prevent
                - IfNoController
                - None
                type: string
              defaultNamespace:
                description: The namespace of namespaced objects that name none.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              group:
                description: >-
                  The release whose revision this is. Left out, the set is a release of its own,
                  under its name.
                maxLength: 52
                nullable: true
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              lifecycleState:
                default: Active
                description: Archiving deletes what no active revision holds, and cannot be undone.
                enum:
                - Active
                - Archived
                type: string
              phases:
                description: The phases, in order. Each is written once those before it are ready.
                items:
                  description: >-
                    Objects that are written together, and must all be ready before the next phase
                    starts.
                  properties:
                    bundles:
                      description: Secrets that hold many objects each, as the command line writes them.
                      items:
                        description: >-
                          An immutable Secret of type trimtab.dev/bundle, or a key of the one that the
                          annotation trimtab.dev/source names.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace. It can only be the release's own.
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 1024
                      nullable: true
                      type: array
                    collisionProtection:
                      description: Overrides the revision's collisionProtection.
                      enum:
                      - Prevent
                      - IfNoController
                      - None
                      type: string
                    name:
                      description: A DNS label, unique in the revision.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    objects:
                      description: Single objects, inline or in Secrets.
                      items:
                        description: One object, with its own settings.
                        properties:
                          assertions:
                            description: When this object counts as ready, together with the probes that select it.
                            items:
                              description: One thing that must be true of a live object.
                              properties:
                                cel:
                                  description: A CEL expression is true.
                                  nullable: true
                                  properties:
                                    expression:
                                      description: The expression. `self` is the live object.
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                    message:
                                      description: What to report while it is false.
                                      nullable: true
                                      type: string
                                  required:
                                  - expression
                                  type: object
                                conditionEqual:
                                  description: A status condition has a given status.
                                  nullable: true
                                  properties:
                                    status:
                                      description: The status that it must have, such as "True".
                                      type: string
                                    type:
                                      description: The condition's type, such as Available.
                                      type: string
                                  required:
                                  - status
                                  - type
                                  type: object
                                fieldValue:
                                  description: A field has a given value.
                                  nullable: true
                                  properties:
                                    fieldPath:
                                      description: The field's path, such as status.phase.
                                      type: string
                                    value:
                                      description: The value. A number or a boolean is compared as it is written.
                                      type: string
                                  required:
                                  - fieldPath
                                  - value
                                  type: object
                                fieldsEqual:
                                  description: Two fields exist and are equal.
                                  nullable: true
                                  properties:
                                    fieldA:
                                      description: A field's path, such as status.replicas.
                                      type: string
                                    fieldB:
                                      description: Another field's path.
                                      type: string
                                  required:
                                  - fieldA
                                  - fieldB
                                  type: object
                                type:
                                  description: Which of the other fields is set.
                                  enum:
                                  - ConditionEqual
                                  - FieldsEqual
                                  - FieldValue
                                  - CEL
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: set conditionEqual, which type names
                                rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                              - message: set fieldsEqual, which type names
                                rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                              - message: set fieldValue, which type names
                                rule: has(self.fieldValue) || self.type != 'FieldValue'
                              - message: set cel, which type names
                                rule: has(self.cel) || self.type != 'CEL'
                            maxItems: 16
                            nullable: true
                            type: array
                          collisionProtection:
                            description: Overrides the phase's and the revision's collisionProtection.
                            enum:
                            - Prevent
                            - IfNoController
                            - None
                            type: string
                          object:
                            description: The manifest itself.
                            type: object
                            x-kubernetes-embedded-resource: true
                            x-kubernetes-preserve-unknown-fields: true
                          ref:
                            description: A key of a Secret that holds the manifest as JSON, gzipped or not.
                            nullable: true
                            properties:
                              key:
                                description: The key in the Secret's data.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: The Secret's namespace. It can only be the release's own.
                                maxLength: 63
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set either object or ref
                          rule: has(self.object) != has(self.ref)
                      maxItems: 256
                      nullable: true
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 256
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: give each phase a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              progressionProbes:
                description: >-
                  When objects count as ready. They replace the built-in rules for the objects
                  that they select.
                items:
                  description: Assertions that the selected objects must pass.
                  properties:
                    assertions:
                      description: What must hold. All must.
                      items:
                        description: One thing that must be true of a live object.
                        properties:
                          cel:
                            description: A CEL expression is true.
                            nullable: true
                            properties:
                              expression:
                                description: The expression. `self` is the live object.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              message:
                                description: What to report while it is false.
                                nullable: true
                                type: string
                            required:
                            - expression
                            type: object
                          conditionEqual:
                            description: A status condition has a given status.
                            nullable: true
                            properties:
                              status:
                                description: The status that it must have, such as "True".
                                type: string
                              type:
                                description: The condition's type, such as Available.
                                type: string
                            required:
                            - status
                            - type
                            type: object
                          fieldValue:
                            description: A field has a given value.
                            nullable: true
                            properties:
                              fieldPath:
                                description: The field's path, such as status.phase.
                                type: string
                              value:
                                description: The value. A number or a boolean is compared as it is written.
                                type: string
                            required:
                            - fieldPath
                            - value
                            type: object
                          fieldsEqual:
                            description: Two fields exist and are equal.
                            nullable: true
                            properties:
                              fieldA:
                                description: A field's path, such as status.replicas.
                                type: string
                              fieldB:
                                description: Another field's path.
                                type: string
                            required:
                            - fieldA
                            - fieldB
                            type: object
                          type:
                            description: Which of the other fields is set.
                            enum:
                            - ConditionEqual
                            - FieldsEqual
                            - FieldValue
                            - CEL
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: set conditionEqual, which type names
                          rule: has(self.conditionEqual) || self.type != 'ConditionEqual'
                        - message: set fieldsEqual, which type names
                          rule: has(self.fieldsEqual) || self.type != 'FieldsEqual'
                        - message: set fieldValue, which type names
                          rule: has(self.fieldValue) || self.type != 'FieldValue'
                        - message: set cel, which type names
                          rule: has(self.cel) || self.type != 'CEL'
                      maxItems: 20
                      minItems: 1
                      type: array
                    selector:
                      description: Which objects the probe judges.
                      properties:
                        groupKind:
                          description: The kind to select.
                          nullable: true
                          properties:
                            group:
                              description: The API group. It is empty or absent for the core group.
                              nullable: true
                              type: string
                            kind:
                              description: The kind, such as Deployment.
                              type: string
                          required:
                          - kind
                          type: object
                        label:
                          description: The labels to select.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        type:
                          description: Which of the other fields is set.
                          enum:
                          - GroupKind
                          - Label
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: "set the one field that type names: groupKind or label"
                        rule: >-
                          has(self.groupKind) == (self.type == 'GroupKind') && has(self.label) ==
                          (self.type == 'Label')
                  required:
                  - assertions
                  - selector
                  type: object
                maxItems: 64
                nullable: true
                type: array
              revision:
                description: The revision's number in its release. Gaps are fine.
                format: int64
                maximum: 9999999999.0
                minimum: 1.0
                type: integer
              serviceAccount:
                description: >-
                  An account in the release's namespace, as which every object is read and
                  written. With none, no controller acts on the release
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
            required:
            - revision
            type: object
            x-kubernetes-validations:
            - message: "group is immutable: make a new set"
              rule: >-
                has(self.group) == has(oldSelf.group) && (!has(self.group) || self.group ==
                oldSelf.group)
            - message: "revision is immutable: make a new set"
              rule: self.revision == oldSelf.revision
            - message: "defaultNamespace is immutable: make a new revision"
              rule: >-
                has(self.defaultNamespace) == has(oldSelf.defaultNamespace) &&
                (!has(self.defaultNamespace) || self.defaultNamespace == oldSelf.defaultNamespace)
            - message: "serviceAccount is immutable: make a new revision"
              rule: >-
                has(self.serviceAccount) == has(oldSelf.serviceAccount) &&
                (!has(self.serviceAccount) || self.serviceAccount == oldSelf.serviceAccount)
            - message: "phases are immutable: make a new revision"
              rule: >-
                has(self.phases) == has(oldSelf.phases) && (!has(self.phases) || self.phases ==
                oldSelf.phases)
            - message: "an archived revision cannot become active again: make a new revision"
              rule: oldSelf.lifecycleState != 'Archived' || self.lifecycleState == 'Archived'
          status:
            default:
              observedGeneration: 0
            description: How far the revision has come.
            nullable: true
            properties:
              completedAt:
                description: When every phase was first ready. It never changes.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready says whether every object is in sync and ready, and what is in the way if
                  not.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              directive:
                description: The latest command-line flags that the revision has acted on.
                nullable: true
                properties:
                  id:
                    description: The id in the deployment's trimtab.dev/directive annotation.
                    type: string
                  lapsed:
                    default: false
                    description: Whether the revision has been ready since, which ends the flags' effect.
                    type: boolean
                required:
                - id
                type: object
              gatesSkipped:
                description: Whether the revision has written phases without waiting for earlier ones.
                type: boolean
              held:
                description: >-
                  Whether a pause, a mode or a loss of data holds the revision, so that its
                  deadline does not count.
                type: boolean
              heldLosses:
                description: >-
                  The release's steps that would lose data, while this revision waits for one to
                  be allowed.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: The number of all such steps.
                    format: int32
                    type: integer
                  hash:
                    default: ""
                    description: |-
                      Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
                      through `trimtab approve`.
                    type: string
                  observedPermissions:
                    default: ""
                    description: |-
                      A digest of the permissions that this has taken into account, since an annotation changes no
                      generation.
                    type: string
                  steps:
                    default: []
                    description: The first 50 steps, each with what it would lose and the id of that loss.
                    items:
                      type: string
                    type: array
                type: object
              objectCounts:
                description: The objects of all phases.
                nullable: true
                properties:
                  notChecked:
                    description: "Those of the ready ones that are only taken to be: they have no status, or none that a rule can read."
                    format: int32
                    type: integer
                  present:
                    default: 0
                    description: Those that exist, or have run.
                    format: int32
                    type: integer
                  ready:
                    default: 0
                    description: Those that match their manifests and are ready.
                    format: int32
                    type: integer
                  synced:
                    default: 0
                    description: Those that match their manifests.
                    format: int32
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: int32
                    type: integer
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              observedPhases:
                description: The state of each phase.
                items:
                  description: The state of one phase.
                  properties:
                    completedAt:
                      description: When the phase was first ready. It never changes.
                      format: date-time
                      nullable: true
                      type: string
                    digest:
                      description: A hash of its objects, from when they were first read. It never changes.
                      maxLength: 128
                      nullable: true
                      type: string
                    message:
                      description: What is in the way.
                      type: string
                    name:
                      description: The phase's name.
                      maxLength: 63
                      type: string
                    objectCounts:
                      description: The objects of this phase.
                      nullable: true
                      properties:
                        notChecked:
                          description: "Those of the ready ones that are only taken to be: they have no status, or none that a rule can read."
                          format: int32
                          type: integer
                        present:
                          default: 0
                          description: Those that exist, or have run.
                          format: int32
                          type: integer
                        ready:
                          default: 0
                          description: Those that match their manifests and are ready.
                          format: int32
                          type: integer
                        synced:
                          default: 0
                          description: Those that match their manifests.
                          format: int32
                          type: integer
                        total:
                          default: 0
                          description: All of them.
                          format: int32
                          type: integer
                      type: object
                    objectDetails:
                      description: The objects that are in the way, or worth a note. A revision lists at most 50.
                      items:
                        description: An object that is in the way, or worth a note.
                        properties:
                          apiVersion:
                            default: ""
                            description: The object's API version.
                            type: string
                          blocking:
                            default: false
                            description: Whether it keeps its phase from being ready. If not, the message is a note.
                            type: boolean
                          kind:
                            default: ""
                            description: The object's kind.
                            type: string
                          message:
                            default: ""
                            description: What is the matter.
                            type: string
                          name:
                            default: ""
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace, if its kind has them.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    status:
                      default: Pending
                      description: Where the phase stands.
                      enum:
                      - Pending
                      - Reconciling
                      - Stabilizing
                      - Ready
                      - Unknown
                      - PreconditionsNotMet
                      - InvalidSpecification
                      - Superseded
                      - Archiving
                      - Archived
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a phase's completedAt is set once, and cannot be changed or cleared
                    rule: "!has(oldSelf.completedAt) || has(self.completedAt) && self.completedAt == oldSelf.completedAt"
                  - message: a phase's digest is set once, and cannot be changed or cleared
                    rule: "!has(oldSelf.digest) || has(self.digest) && self.digest == oldSelf.digest"
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              restored:
                description: Whether the revision came from a backup, so that what it ran is not known.
                type: boolean
              resumedAt:
                description: When the time to its deadline started again, after a hold or for a new command.
                format: date-time
                nullable: true
                type: string
              runs:
                description: The outcome of each Job and hook, so that none runs twice.
                items:
                  description: One run of a Job or a hook.
                  properties:
                    digest:
                      description: The digest of its manifest.
                      type: string
                    directive:
                      description: The directive under which it failed. A later one runs it again.
                      nullable: true
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    object:
                      description: The object, as kind.group/namespace/name.
                      type: string
                    outcome:
                      description: How it went.
                      enum:
                      - Started
                      - Succeeded
                      - Failed
                      type: string
                    phase:
                      description: The phase that ran it.
                      type: string
                    uid:
                      description: The uid of the live object, if one was seen.
                      nullable: true
                      type: string
                  required:
                  - digest
                  - object
                  - outcome
                  - phase
                  type: object
                type: array
              taken:
                description: >-
                  The objects that another release took from this revision, which lets them go
                  for good.
                items:
                  type: string
                type: array
            type: object
            x-kubernetes-validations:
            - message: completedAt is set once, and cannot be changed or cleared
              rule: "!has(oldSelf.completedAt) || has(self.completedAt) && self.completedAt == oldSelf.completedAt"
            - message: an observed phase cannot be renamed or removed
              rule: "!has(oldSelf.observedPhases) || oldSelf.observedPhases.all(o, has(self.observedPhases) && self.observedPhases.exists(n, n.name == o.name))"
        required:
        - spec
        title: ObjectSet
        type: object
        x-kubernetes-validations:
        - message: "a set without spec.group is a group under its own name: use at most 52 characters"
          rule: has(self.spec.group) || self.metadata.name.size() <= 52
        - message: name the set <spec.group>-<spec.revision>
          rule: "!has(self.spec.group) || self.metadata.name.startsWith(self.spec.group + '-') && self.metadata.name.substring(self.spec.group.size() + 1) == string(self.spec.revision)"
        - message: status cannot be removed
          rule: "!has(oldSelf.status) || has(self.status)"
    selectableFields:
    - jsonPath: .spec.group
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runnerpools.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: RunnerPool
    plural: runnerpools
    singular: runnerpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.waitingJobs
      name: Waiting
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.idle
      name: Idle
      type: integer
    - jsonPath: .status.busy
      name: Busy
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.problem
      name: Problem
      type: string
    - jsonPath: .status.conditions[?(@.status=='False')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A pool of ephemeral CI runners. Each is a Pod that runs one job.
        properties:
          spec:
            description: Where the jobs come from, and what runs them.
            properties:
              deletionGraceSeconds:
                default: 3600
                description: How long deleting the pool waits for running jobs, or for the forge.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                type: integer
              docker:
                description: Settings of that Docker daemon.
                nullable: true
                properties:
                  mtu:
                    description: >-
                      The MTU of its networks, which must not be above the Pod's own. The default is
                      1400.
                    format: uint16
                    maximum: 65535.0
                    minimum: 576.0
                    nullable: true
                    type: integer
                  registryMirrors:
                    description: The URLs of mirrors of Docker Hub.
                    items:
                      maxLength: 512
                      pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                      type: string
                    maxItems: 8
                    type: array
                type: object
              dockerInDocker:
                default: false
                description: Adds a privileged Docker daemon to each Pod. A job can then take over its node.
                type: boolean
              forge:
                description: The forge that has the jobs.
                properties:
                  caSecretRef:
                    description: Certificates in PEM to trust for the forge, beside the system's.
                    nullable: true
                    properties:
                      key:
                        description: The key in its data.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  tokenSecretRef:
                    description: An API token that may manage the scope's runners. It never reaches a Pod.
                    properties:
                      key:
                        description: The key in its data.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  type:
                    description: Gitea 1.25 or later, or Forgejo 15 or later.
                    enum:
                    - Gitea
                    - Forgejo
                    type: string
                  url:
                    description: Its address, as both the controller and the runners reach it.
                    maxLength: 512
                    pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                    type: string
                required:
                - tokenSecretRef
                - type
                - url
                type: object
                x-kubernetes-validations:
                - message: "type and url are immutable, since runners are registered there: make a new pool"
                  rule: self.type == oldSelf.type && self.url == oldSelf.url
              idleTimeoutSeconds:
                default: 120
                description: How long a runner beyond minIdle waits for a job before it is removed.
                format: uint16
                maximum: 65535.0
                minimum: 1.0
                type: integer
              labels:
                description: |-
                  The pool runs a job if it has all of the job's labels. Write NAME, NAME:host, or
                  NAME:docker://IMAGE to run jobs in that image.
                items:
                  maxLength: 256
                  pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]*(:host|:docker://[^\s,]+)?$
                  type: string
                maxItems: 32
                minItems: 1
                type: array
              maxRunners:
                default: 5
                description: >-
                  The most Pods that the pool has at once. With 0, running jobs finish and no
                  others start.
                format: uint16
                maximum: 1000.0
                minimum: 0.0
                type: integer
              minIdle:
                default: 0
                description: How many runners wait for jobs that have not come yet.
                format: uint16
                maximum: 1000.0
                minimum: 0.0
                type: integer
              mode:
                default: Enforce
                description: Enforce starts and removes runners. Observe only shows what it would do.
                enum:
                - Enforce
                - Observe
                type: string
              podTemplate:
                description: >-
                  A Pod template, merged over the defaults. The containers are named runner,
                  install and docker.
                properties:
                  metadata:
                    description: Labels and annotations for each Pod.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: They are added to trimtab's own.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: They are added to trimtab's own.
                        type: object
                    type: object
                  spec:
                    description: Any fields of a Pod's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              pollIntervalSeconds:
                default: 15
                description: How often the forge is asked for jobs.
                format: uint16
                maximum: 65535.0
                minimum: 1.0
                type: integer
              runnerConfig:
                description: Settings of the runner program, as in its config.yaml, merged over the defaults.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              scope:
                description: Whose jobs to run. Left out, those of the whole instance.
                nullable: true
                properties:
                  organization:
                    description: An organization's name.
                    maxLength: 255
                    nullable: true
                    pattern: ^\w[\w.-]*$
                    type: string
                  repository:
                    description: A repository, as OWNER/NAME.
                    maxLength: 255
                    nullable: true
                    pattern: ^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$
                    type: string
                  user:
                    description: The repositories of the token's owner.
                    nullable: true
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: "set one of organization, repository and user: true. For the whole instance, leave scope out"
                  rule: "[has(self.organization), has(self.repository), has(self.user) && self.user].exists_one(it, it)"
              startTimeoutSeconds:
                default: 300
                description: How long a Pod may take to start before it is removed.
                format: uint16
                maximum: 65535.0
                minimum: 1.0
                type: integer
              webhookSecretRef:
                description: >-
                  The secret with which the forge signs its webhooks. Without it, none is
                  accepted.
                nullable: true
                properties:
                  key:
                    description: The key in its data.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
            required:
            - forge
            - labels
            type: object
            x-kubernetes-validations:
            - message: minIdle cannot be more than maxRunners
              rule: self.minIdle <= self.maxRunners
            - message: "scope is immutable, since runners are registered there: make a new pool"
              rule: >-
                has(self.scope) == has(oldSelf.scope) && (!has(self.scope) || self.scope ==
                oldSelf.scope)
            - message: "a docker:// label needs dockerInDocker: true"
              rule: self.dockerInDocker || self.labels.all(it, !it.contains(':docker://'))
            - message: "docker needs dockerInDocker: true"
              rule: self.dockerInDocker || !has(self.docker)
          status:
            default:
              observedGeneration: 0
            description: What the controller last found and did.
            nullable: true
            properties:
              applied:
                description: The first 50 steps of those that were last applied.
                items:
                  type: string
                type: array
              appliedPlanHash:
                description: A fingerprint of the plan that was last applied.
                nullable: true
                type: string
              backoff:
                description: Set while runners fail, and new ones are started slowly.
                nullable: true
                properties:
                  failures:
                    description: How many runners in a row have failed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  generation:
                    description: The pool's generation then. A change to the spec ends the back-off.
                    format: int64
                    type: integer
                  message:
                    description: Why the last one failed.
                    type: string
                  until:
                    description: When the next may start.
                    format: date-time
                    type: string
                required:
                - failures
                - generation
                - message
                - until
                type: object
              busy:
                description: The runners that have a job.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              conditions:
                description: >-
                  Ready says whether the last reconcile succeeded, and Converged whether any step
                  is pending.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              destroyed:
                description: The last ten runners that were removed, the latest first.
                items:
                  description: A runner that was removed.
                  properties:
                    message:
                      description: What its Pod last said.
                      nullable: true
                      type: string
                    name:
                      description: The name of its Pod and of its registration.
                      type: string
                    reason:
                      description: Why it was removed.
                      enum:
                      - JobFinished
                      - Exited
                      - NeverStarted
                      - IdleTimeout
                      - ScaledDown
                      - NoPod
                      - NoRegistration
                      - PoolDeleted
                      type: string
                    time:
                      description: When it was removed.
                      format: date-time
                      type: string
                  required:
                  - name
                  - reason
                  - time
                  type: object
                nullable: true
                type: array
              idle:
                description: The runners that wait for a job.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              lastAppliedTime:
                description: When a step last ran.
                format: date-time
                nullable: true
                type: string
              lastPlannedTime:
                description: >-
                  When a plan was last made. While nothing changes it lags by up to five minutes,
                  or with children for good.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              owned:
                description: What the resource has established, and removes once it is no longer wanted.
                items:
                  type: string
                type: array
              pending:
                description: The first 50 steps that have not run.
                items:
                  type: string
                type: array
              pendingCount:
                description: How many steps have not run. It is absent while there is no current plan.
                format: int32
                nullable: true
                type: integer
              planHash:
                description: A fingerprint of the pending steps.
                nullable: true
                type: string
              problem:
                description: Why runners are not starting.
                nullable: true
                type: string
              reconcilers:
                description: What each controller of the resource has recorded for itself.
                items:
                  description: What one controller has recorded for itself.
                  properties:
                    auxiliary:
                      description: >-
                        Whether another controller writes the rest of the status. This one's conditions
                        then start with its name.
                      type: boolean
                    completed:
                      additionalProperties:
                        type: string
                      description: The key for which each child that runs once has last completed.
                      type: object
                    external:
                      description: >-
                        The outside thing that the resource stands for. Unlike its annotations, this
                        outlasts `kubectl replace`.
                      nullable: true
                      properties:
                        lastCreated:
                          description: When the last thing was made, and its name.
                          nullable: true
                          type: string
                        name:
                          description: The thing's name.
                          type: string
                        ownedBy:
                          description: The other resource whose thing it is, if this one only names it.
                          nullable: true
                          type: string
                        secret:
                          description: The Secret that holds what its create returned.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    inherited:
                      description: >-
                        The children that the resource controls, and that this controller has not
                        written yet.
                      items:
                        type: string
                      type: array
                    name:
                      description: The controller's name.
                      type: string
                    owned:
                      description: What an auxiliary controller has established.
                      items:
                        type: string
                      type: array
                    pending:
                      description: The first 50 steps of an auxiliary controller that have not run.
                      items:
                        type: string
                      type: array
                    revokesNothing:
                      description: >-
                        Whether it is known that a deletion has nothing to revoke, and so needs no
                        connection for that.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              starting:
                description: The runners whose Pods are not running yet.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              waitingJobs:
                description: The jobs that could run now, and whose labels the pool has.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              warnings:
                description: The best-effort steps that failed, and those that were skipped for it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: RunnerPool
        type: object
        x-kubernetes-validations:
        - message: use a name of at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterstacksyncs.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: ClusterStackSync
    plural: clusterstacksyncs
    singular: clusterstacksync
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.appliedCommit
      name: Applied
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a stack as a git repository has it. Its Secrets are in trimtab-system.
        properties:
          spec:
            description: Where a stack comes from, and how it is applied.
            properties:
              adopt:
                description: >-
                  The releases that may take over what Helm, another tool or another stack has
                  installed.
                nullable: true
                properties:
                  allowChanges:
                    default: false
                    description: Go ahead even if objects would then differ from what the other tool wrote.
                    type: boolean
                  releases:
                    description: Their names, as the file has them.
                    items:
                      type: string
                    maxItems: 5000
                    type: array
                required:
                - releases
                type: object
              approvedPlan:
                description: The status.waiting.planHash that may go ahead.
                nullable: true
                type: string
              chartCredentials:
                description: How to reach private chart repositories and registries.
                items:
                  description: How to reach some charts.
                  properties:
                    secretRef:
                      description: A Secret with username and password, with ca.crt, or with all three.
                      properties:
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    url:
                      description: >-
                        They are used for the repositories or the registry at or under this URL, and
                        for no other.
                      maxLength: 2048
                      pattern: ^(https?|oci)://[^/@]+(/.*)?$
                      type: string
                  required:
                  - secretRef
                  - url
                  type: object
                maxItems: 64
                type: array
              decryption:
                description: "The age identities with which sops decrypts: each value of the Secret has one or more."
                nullable: true
                properties:
                  secretRef:
                    description: The Secret that has them.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              environment:
                description: One of the stack file's environments. Its context is ignored.
                nullable: true
                type: string
              file:
                default: trimtab.yaml
                description: The stack file's path in the repository.
                maxLength: 1024
                minLength: 1
                type: string
              git:
                description: The repository, and which of its commits to follow.
                properties:
                  branch:
                    description: Follow this branch.
                    nullable: true
                    type: string
                  commit:
                    description: Stay at this commit, with all of its digits.
                    nullable: true
                    type: string
                  plainHttp:
                    default: false
                    description: Allow a URL that begins with http://, over which a password goes in the clear.
                    type: boolean
                  secretRef:
                    description: |-
                      A Secret with username and password, with bearerToken, with identity and known_hosts, or with githubAppID,
                      githubAppInstallationID and githubAppPrivateKey. It may also have ca.crt.
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  semver:
                    description: >-
                      Follow the highest tag in this range of versions, such as 1.x or ">=1.2.0
                      <2.0.0".
                    nullable: true
                    type: string
                  tag:
                    description: Follow this tag.
                    nullable: true
                    type: string
                  url:
                    description: "`https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`."
                    maxLength: 2048
                    minLength: 1
                    type: string
                  verify:
                    description: "Apply only commits that are signed with one of these keys: each value of the Secret has SSH or OpenPGP public keys."
                    nullable: true
                    properties:
                      secretRef:
                        description: The Secret that has them.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: give only one of branch, tag, semver and commit
                  rule: "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(given, given).size() <= 1"
              interval:
                default: 1m
                description: How often the repository is asked for a new commit, such as 5m. The least is 1s.
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                type: string
              mode:
                default: Enforce
                description: >-
                  Enforce rolls each commit out. Observe only plans it. Approve rolls it out once
                  approvedPlan names its plan.
                enum:
                - Enforce
                - Observe
                - Approve
                type: string
              prune:
                default: false
                description: >-
                  Delete the releases that have left the file. A commit that removes more than
                  half of them waits for approval.
                type: boolean
              report:
                description: Whom to tell what has become of each commit.
                nullable: true
                properties:
                  forge:
                    description: The forge on which each commit gets a status.
                    nullable: true
                    properties:
                      context:
                        description: >-
                          The name of the status, which must differ between clusters. The default has the
                          sync's name and its environment.
                        maxLength: 100
                        minLength: 1
                        nullable: true
                        type: string
                      tokenSecretRef:
                        description: A token that may write commit statuses. A GitHub App needs none.
                        nullable: true
                        properties:
                          key:
                            description: The key in its data.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      type:
                        description: Which API it has.
                        enum:
                        - Gitea
                        - Forgejo
                        - GitHub
                        - GitLab
                        type: string
                      url:
                        description: Its address in a browser, such as `https://github.com`.
                        maxLength: 2048
                        pattern: ^https?://[^/@]+(/.*)?$
                        type: string
                    required:
                    - type
                    - url
                    type: object
                  webhookSecretRef:
                    description: >-
                      The URL of a chat tool's incoming webhook, which is told of each change,
                      failure and plan that waits.
                    nullable: true
                    properties:
                      key:
                        description: The key in its data.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                type: object
              serviceAccount:
                description: >-
                  The account as which every release's objects are read and written. A file that
                  names another is refused.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
              vars:
                additionalProperties:
                  type: string
                description: Variables, as --var sets them. They win over the file and the environment.
                type: object
              webhookSecretRef:
                description: >-
                  The secret with which the forge signs its webhooks. Without it, none is
                  accepted.
                nullable: true
                properties:
                  key:
                    description: The key in its data.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
            required:
            - git
            type: object
          status:
            default:
              observedGeneration: 0
            description: What the sync has fetched, and what has become of it.
            nullable: true
            properties:
              applied:
                description: The first 50 steps of those that were last applied.
                items:
                  type: string
                type: array
              appliedCommit:
                description: The last commit that rolled out whole.
                nullable: true
                type: string
              appliedPlanHash:
                description: A fingerprint of the plan that was last applied.
                nullable: true
                type: string
              commits:
                default: []
                description: The last 10 commits that were fetched, the newest first.
                items:
                  description: One commit, and what has become of it.
                  properties:
                    changed:
                      description: The first 100 of the releases that it has rolled out or deleted.
                      items:
                        type: string
                      type: array
                    commit:
                      description: Its id.
                      type: string
                    fetchedAt:
                      description: When the sync first saw it.
                      format: date-time
                      type: string
                    message:
                      description: Why it has failed, or what it waits for.
                      nullable: true
                      type: string
                    result:
                      description: >-
                        Superseded means that a newer commit came before this one had rolled out or
                        failed.
                      enum:
                      - Progressing
                      - Waiting
                      - Applied
                      - Failed
                      - Superseded
                      type: string
                    subject:
                      description: The first line of its message.
                      type: string
                  required:
                  - commit
                  - fetchedAt
                  - result
                  - subject
                  type: object
                type: array
              conditions:
                description: >-
                  Ready says whether the last reconcile succeeded, and Converged whether any step
                  is pending.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              fetchedCommit:
                description: The latest commit that has been fetched.
                nullable: true
                type: string
              handledRequest:
                description: The value of the annotation trimtab.dev/reconcile that this status answers.
                nullable: true
                type: string
              lastAppliedTime:
                description: When a step last ran.
                format: date-time
                nullable: true
                type: string
              lastPlannedTime:
                description: >-
                  When a plan was last made. While nothing changes it lags by up to five minutes,
                  or with children for good.
                format: date-time
                nullable: true
                type: string
              left:
                default: []
                description: The releases that have left the file, and are still installed.
                items:
                  type: string
                type: array
              message:
                description: What is going on, or what is in the way.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              owned:
                description: What the resource has established, and removes once it is no longer wanted.
                items:
                  type: string
                type: array
              pending:
                description: The first 50 steps that have not run.
                items:
                  type: string
                type: array
              pendingCount:
                description: How many steps have not run. It is absent while there is no current plan.
                format: int32
                nullable: true
                type: integer
              planHash:
                description: A fingerprint of the pending steps.
                nullable: true
                type: string
              reconcilers:
                description: What each controller of the resource has recorded for itself.
                items:
                  description: What one controller has recorded for itself.
                  properties:
                    auxiliary:
                      description: >-
                        Whether another controller writes the rest of the status. This one's conditions
                        then start with its name.
                      type: boolean
                    completed:
                      additionalProperties:
                        type: string
                      description: The key for which each child that runs once has last completed.
                      type: object
                    external:
                      description: >-
                        The outside thing that the resource stands for. Unlike its annotations, this
                        outlasts `kubectl replace`.
                      nullable: true
                      properties:
                        lastCreated:
                          description: When the last thing was made, and its name.
                          nullable: true
                          type: string
                        name:
                          description: The thing's name.
                          type: string
                        ownedBy:
                          description: The other resource whose thing it is, if this one only names it.
                          nullable: true
                          type: string
                        secret:
                          description: The Secret that holds what its create returned.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    inherited:
                      description: >-
                        The children that the resource controls, and that this controller has not
                        written yet.
                      items:
                        type: string
                      type: array
                    name:
                      description: The controller's name.
                      type: string
                    owned:
                      description: What an auxiliary controller has established.
                      items:
                        type: string
                      type: array
                    pending:
                      description: The first 50 steps of an auxiliary controller that have not run.
                      items:
                        type: string
                      type: array
                    revokesNothing:
                      description: >-
                        Whether it is known that a deletion has nothing to revoke, and so needs no
                        connection for that.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              releaseCount:
                description: How many releases the file has enabled.
                format: int32
                nullable: true
                type: integer
              releases:
                default: []
                description: >-
                  The first 100 of the releases that the commit changes, or that differ from it.
                  Those in trouble come first.
                items:
                  description: One release of the stack.
                  properties:
                    message:
                      description: Why, or what it waits for.
                      nullable: true
                      type: string
                    name:
                      description: NAME, or NAMESPACE/NAME.
                      type: string
                    state:
                      description: What has become of it.
                      enum:
                      - Failed
                      - Paused
                      - AwaitingApproval
                      - Skipped
                      - RolledBack
                      - Observed
                      - RollingOut
                      - Pending
                      - RolledOut
                      - Deleted
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              stack:
                description: The stack's name, as its file gives it.
                nullable: true
                type: string
              state:
                description: |-
                  Synced: the cluster is as the fetched commit has it. Differs: but for releases that are held on purpose.
                  Waiting: for a person. Unreachable: the repository is, so nothing changes.
                enum:
                - Progressing
                - Synced
                - Differs
                - Waiting
                - Failed
                - Unreachable
                type: string
              waiting:
                description: The plan that is held.
                nullable: true
                properties:
                  planHash:
                    description: What spec.approvedPlan takes.
                    type: string
                  reason:
                    description: "What holds it: a pause, Observe mode, Approve mode, a loss of data, or that it prunes most releases."
                    enum:
                    - Paused
                    - Observe
                    - Approve
                    - Loss
                    - MassPrune
                    type: string
                required:
                - planHash
                - reason
                type: object
              warnings:
                description: The best-effort steps that failed, and those that were skipped for it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: StackSync
        type: object
        x-kubernetes-validations:
        - message: use a name of at most 63 lower-case letters, digits and hyphens
          rule: self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stacksyncs.trimtab.dev
spec:
  group: trimtab.dev
  names:
    categories:
    - trimtab
    kind: StackSync
    plural: stacksyncs
    singular: stacksync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.appliedCommit
      name: Applied
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a stack of this namespace's releases as a git repository has it. Only the
          namespace's own controller serves it.
        properties:
          spec:
            description: Where a stack comes from, and how it is applied.
            properties:
              adopt:
                description: >-
                  The releases that may take over what Helm, another tool or another stack has
                  installed.
                nullable: true
                properties:
                  allowChanges:
                    default: false
                    description: Go ahead even if objects would then differ from what the other tool wrote.
                    type: boolean
                  releases:
                    description: Their names, as the file has them.
                    items:
                      type: string
                    maxItems: 5000
                    type: array
                required:
                - releases
                type: object
              approvedPlan:
                description: The status.waiting.planHash that may go ahead.
                nullable: true
                type: string
              chartCredentials:
                description: How to reach private chart repositories and registries.
                items:
                  description: How to reach some charts.
                  properties:
                    secretRef:
                      description: A Secret with username and password, with ca.crt, or with all three.
                      properties:
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    url:
                      description: >-
                        They are used for the repositories or the registry at or under this URL, and
                        for no other.
                      maxLength: 2048
                      pattern: ^(https?|oci)://[^/@]+(/.*)?$
                      type: string
                  required:
                  - secretRef
                  - url
                  type: object
                maxItems: 64
                type: array
              decryption:
                description: "The age identities with which sops decrypts: each value of the Secret has one or more."
                nullable: true
                properties:
                  secretRef:
                    description: The Secret that has them.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              environment:
                description: One of the stack file's environments. Its context is ignored.
                nullable: true
                type: string
              file:
                default: trimtab.yaml
                description: The stack file's path in the repository.
                maxLength: 1024
                minLength: 1
                type: string
              git:
                description: The repository, and which of its commits to follow.
                properties:
                  branch:
                    description: Follow this branch.
                    nullable: true
                    type: string
                  commit:
                    description: Stay at this commit, with all of its digits.
                    nullable: true
                    type: string
                  plainHttp:
                    default: false
                    description: Allow a URL that begins with http://, over which a password goes in the clear.
                    type: boolean
                  secretRef:
                    description: |-
                      A Secret with username and password, with bearerToken, with identity and known_hosts, or with githubAppID,
                      githubAppInstallationID and githubAppPrivateKey. It may also have ca.crt.
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  semver:
                    description: >-
                      Follow the highest tag in this range of versions, such as 1.x or ">=1.2.0
                      <2.0.0".
                    nullable: true
                    type: string
                  tag:
                    description: Follow this tag.
                    nullable: true
                    type: string
                  url:
                    description: "`https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`."
                    maxLength: 2048
                    minLength: 1
                    type: string
                  verify:
                    description: "Apply only commits that are signed with one of these keys: each value of the Secret has SSH or OpenPGP public keys."
                    nullable: true
                    properties:
                      secretRef:
                        description: The Secret that has them.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: give only one of branch, tag, semver and commit
                  rule: "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(given, given).size() <= 1"
              interval:
                default: 1m
                description: How often the repository is asked for a new commit, such as 5m. The least is 1s.
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                type: string
              mode:
                default: Enforce
                description: >-
                  Enforce rolls each commit out. Observe only plans it. Approve rolls it out once
                  approvedPlan names its plan.
                enum:
                - Enforce
                - Observe
                - Approve
                type: string
              prune:
                default: false
                description: >-
                  Delete the releases that have left the file. A commit that removes more than
                  half of them waits for approval.
                type: boolean
              report:
                description: Whom to tell what has become of each commit.
                nullable: true
                properties:
                  forge:
                    description: The forge on which each commit gets a status.
                    nullable: true
                    properties:
                      context:
                        description: >-
                          The name of the status, which must differ between clusters. The default has the
                          sync's name and its environment.
                        maxLength: 100
                        minLength: 1
                        nullable: true
                        type: string
                      tokenSecretRef:
                        description: A token that may write commit statuses. A GitHub App needs none.
                        nullable: true
                        properties:
                          key:
                            description: The key in its data.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      type:
                        description: Which API it has.
                        enum:
                        - Gitea
                        - Forgejo
                        - GitHub
                        - GitLab
                        type: string
                      url:
                        description: Its address in a browser, such as `https://github.com`.
                        maxLength: 2048
                        pattern: ^https?://[^/@]+(/.*)?$
                        type: string
                    required:
                    - type
                    - url
                    type: object
                  webhookSecretRef:
                    description: >-
                      The URL of a chat tool's incoming webhook, which is told of each change,
                      failure and plan that waits.
                    nullable: true
                    properties:
                      key:
                        description: The key in its data.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                type: object
              serviceAccount:
                description: >-
                  The account as which every release's objects are read and written. A file that
                  names another is refused.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              vars:
                additionalProperties:
                  type: string
                description: Variables, as --var sets them. They win over the file and the environment.
                type: object
              webhookSecretRef:
                description: >-
                  The secret with which the forge signs its webhooks. Without it, none is
                  accepted.
                nullable: true
                properties:
                  key:
                    description: The key in its data.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
            required:
            - git
            type: object
          status:
            default:
              observedGeneration: 0
            description: What the sync has fetched, and what has become of it.
            nullable: true
            properties:
              applied:
                description: The first 50 steps of those that were last applied.
                items:
                  type: string
                type: array
              appliedCommit:
                description: The last commit that rolled out whole.
                nullable: true
                type: string
              appliedPlanHash:
                description: A fingerprint of the plan that was last applied.
                nullable: true
                type: string
              commits:
                default: []
                description: The last 10 commits that were fetched, the newest first.
                items:
                  description: One commit, and what has become of it.
                  properties:
                    changed:
                      description: The first 100 of the releases that it has rolled out or deleted.
                      items:
                        type: string
                      type: array
                    commit:
                      description: Its id.
                      type: string
                    fetchedAt:
                      description: When the sync first saw it.
                      format: date-time
                      type: string
                    message:
                      description: Why it has failed, or what it waits for.
                      nullable: true
                      type: string
                    result:
                      description: >-
                        Superseded means that a newer commit came before this one had rolled out or
                        failed.
                      enum:
                      - Progressing
                      - Waiting
                      - Applied
                      - Failed
                      - Superseded
                      type: string
                    subject:
                      description: The first line of its message.
                      type: string
                  required:
                  - commit
                  - fetchedAt
                  - result
                  - subject
                  type: object
                type: array
              conditions:
                description: >-
                  Ready says whether the last reconcile succeeded, and Converged whether any step
                  is pending.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              fetchedCommit:
                description: The latest commit that has been fetched.
                nullable: true
                type: string
              handledRequest:
                description: The value of the annotation trimtab.dev/reconcile that this status answers.
                nullable: true
                type: string
              lastAppliedTime:
                description: When a step last ran.
                format: date-time
                nullable: true
                type: string
              lastPlannedTime:
                description: >-
                  When a plan was last made. While nothing changes it lags by up to five minutes,
                  or with children for good.
                format: date-time
                nullable: true
                type: string
              left:
                default: []
                description: The releases that have left the file, and are still installed.
                items:
                  type: string
                type: array
              message:
                description: What is going on, or what is in the way.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              owned:
                description: What the resource has established, and removes once it is no longer wanted.
                items:
                  type: string
                type: array
              pending:
                description: The first 50 steps that have not run.
                items:
                  type: string
                type: array
              pendingCount:
                description: How many steps have not run. It is absent while there is no current plan.
                format: int32
                nullable: true
                type: integer
              planHash:
                description: A fingerprint of the pending steps.
                nullable: true
                type: string
              reconcilers:
                description: What each controller of the resource has recorded for itself.
                items:
                  description: What one controller has recorded for itself.
                  properties:
                    auxiliary:
                      description: >-
                        Whether another controller writes the rest of the status. This one's conditions
                        then start with its name.
                      type: boolean
                    completed:
                      additionalProperties:
                        type: string
                      description: The key for which each child that runs once has last completed.
                      type: object
                    external:
                      description: >-
                        The outside thing that the resource stands for. Unlike its annotations, this
                        outlasts `kubectl replace`.
                      nullable: true
                      properties:
                        lastCreated:
                          description: When the last thing was made, and its name.
                          nullable: true
                          type: string
                        name:
                          description: The thing's name.
                          type: string
                        ownedBy:
                          description: The other resource whose thing it is, if this one only names it.
                          nullable: true
                          type: string
                        secret:
                          description: The Secret that holds what its create returned.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    inherited:
                      description: >-
                        The children that the resource controls, and that this controller has not
                        written yet.
                      items:
                        type: string
                      type: array
                    name:
                      description: The controller's name.
                      type: string
                    owned:
                      description: What an auxiliary controller has established.
                      items:
                        type: string
                      type: array
                    pending:
                      description: The first 50 steps of an auxiliary controller that have not run.
                      items:
                        type: string
                      type: array
                    revokesNothing:
                      description: >-
                        Whether it is known that a deletion has nothing to revoke, and so needs no
                        connection for that.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              releaseCount:
                description: How many releases the file has enabled.
                format: int32
                nullable: true
                type: integer
              releases:
                default: []
                description: >-
                  The first 100 of the releases that the commit changes, or that differ from it.
                  Those in trouble come first.
                items:
                  description: One release of the stack.
                  properties:
                    message:
                      description: Why, or what it waits for.
                      nullable: true
                      type: string
                    name:
                      description: NAME, or NAMESPACE/NAME.
                      type: string
                    state:
                      description: What has become of it.
                      enum:
                      - Failed
                      - Paused
                      - AwaitingApproval
                      - Skipped
                      - RolledBack
                      - Observed
                      - RollingOut
                      - Pending
                      - RolledOut
                      - Deleted
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              stack:
                description: The stack's name, as its file gives it.
                nullable: true
                type: string
              state:
                description: |-
                  Synced: the cluster is as the fetched commit has it. Differs: but for releases that are held on purpose.
                  Waiting: for a person. Unreachable: the repository is, so nothing changes.
                enum:
                - Progressing
                - Synced
                - Differs
                - Waiting
                - Failed
                - Unreachable
                type: string
              waiting:
                description: The plan that is held.
                nullable: true
                properties:
                  planHash:
                    description: What spec.approvedPlan takes.
                    type: string
                  reason:
                    description: "What holds it: a pause, Observe mode, Approve mode, a loss of data, or that it prunes most releases."
                    enum:
                    - Paused
                    - Observe
                    - Approve
                    - Loss
                    - MassPrune
                    type: string
                required:
                - planHash
                - reason
                type: object
              warnings:
                description: The best-effort steps that failed, and those that were skipped for it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: StackSync
        type: object
        x-kubernetes-validations:
        - message: use a name of at most 63 lower-case letters, digits and hyphens
          rule: self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}

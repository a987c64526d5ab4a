// W in client-go: informers on the parent and its four kinds of children, a work queue, 64 workers
// and no rate limit. A child is applied if it is missing or differs from what is wanted.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const workers = 64

var (
	ctx   = context.Background()
	yes   = true
	force = metav1.PatchOptions{FieldManager: "bench", Force: &yes, FieldValidation: "Ignore"}
	queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
)

type object interface {
	runtime.Object
	metav1.Object
}

type app struct {
	*unstructured.Unstructured
	image, greeting string
}

// A slot is one child of every parent.
type slot struct {
	kind   schema.GroupVersionKind
	plural string
	render func(app) object
	// content is the part of a child that is compared with its render.
	content func(any) any
	client  *rest.RESTClient
	cached  cache.Store
}

var slots = []*slot{
	{
		kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), plural: "configmaps",
		render: configMap, content: func(o any) any { return o.(*corev1.ConfigMap).Data },
	},
	{
		kind: appsv1.SchemeGroupVersion.WithKind("Deployment"), plural: "deployments",
		render: deployment, content: func(o any) any { return o.(*appsv1.Deployment).Spec },
	},
	{
		kind: corev1.SchemeGroupVersion.WithKind("Service"), plural: "services",
		render: service, content: func(o any) any { return o.(*corev1.Service).Spec },
	},
	{
		kind:   autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"),
		plural: "horizontalpodautoscalers", render: autoscaler,
		content: func(o any) any { return o.(*autoscalingv2.HorizontalPodAutoscaler).Spec },
	},
}

func configMap(a app) object {
	return &corev1.ConfigMap{Data: map[string]string{"greeting": a.greeting}}
}

func deployment(a app) object {
	labels := map[string]string{"app": a.GetName()}
	ports := []corev1.ContainerPort{{ContainerPort: 8080}}
	pod := corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: a.image, Ports: ports}}}
	return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
	}}
}

func service(a app) object {
	return &corev1.Service{Spec: corev1.ServiceSpec{
		ClusterIP: "None",
		Selector:  map[string]string{"app": a.GetName()},
		Ports:     []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(80)}},
	}}
}

func autoscaler(a app) object {
	least := int32(1)
	target := autoscalingv2.CrossVersionObjectReference{
		APIVersion: "apps/v1", Kind: "Deployment", Name: a.GetName(),
	}
	return &autoscalingv2.HorizontalPodAutoscaler{Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: target, MinReplicas: &least, MaxReplicas: 3,
	}}
}

func (s *slot) ensure(a app, key string) error {
	child := s.render(a)
	live, found, _ := s.cached.GetByKey(key)
	if found && equality.Semantic.DeepDerivative(s.content(child), s.content(live)) {
		return nil
	}
	child.GetObjectKind().SetGroupVersionKind(s.kind)
	child.SetName(a.GetName())
	child.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: a.GetAPIVersion(), Kind: a.GetKind(), Name: a.GetName(), UID: a.GetUID(),
		Controller: &yes,
	}})
	return s.client.Patch(types.ApplyPatchType).
		Namespace(a.GetNamespace()).Resource(s.plural).Name(a.GetName()).
		VersionedParams(&force, scheme.ParameterCodec).Body(must(json.Marshal(child))).Do(ctx).Error()
}

func reconcile(apps dynamic.NamespaceableResourceInterface, cached cache.Store, key string) error {
	stored, found, _ := cached.GetByKey(key)
	if !found {
		return nil
	}
	a := app{Unstructured: stored.(*unstructured.Unstructured)}
	a.image, _, _ = unstructured.NestedString(a.Object, "spec", "image")
	a.greeting, _, _ = unstructured.NestedString(a.Object, "spec", "greeting")
	var err error
	for _, each := range slots {
		err = errors.Join(err, each.ensure(a, key))
	}
	said, _, _ := unstructured.NestedString(a.Object, "status", "greeting")
	if err != nil || said == a.greeting {
		return err
	}
	status := must(json.Marshal(map[string]any{
		"apiVersion": a.GetAPIVersion(), "kind": a.GetKind(),
		"status": map[string]string{"greeting": a.greeting},
	}))
	_, err = apps.Namespace(a.GetNamespace()).
		Patch(ctx, a.GetName(), types.ApplyPatchType, status, force, "status")
	return err
}

// A child has its parent's name, so the two have one key.
func enqueue(o any) {
	queue.Add(must(cache.DeletionHandlingMetaNamespaceKeyFunc(o)))
}

func inform(source cache.ListerWatcher, of runtime.Object, on cache.ResourceEventHandler) cache.Store {
	informer := cache.NewSharedInformer(source, of, 0)
	must(informer.AddEventHandler(on))
	go informer.Run(ctx.Done())
	synced = append(synced, informer.HasSynced)
	return informer.GetStore()
}

var synced []cache.InformerSynced

func main() {
	config := rest.Config{
		Host: os.Getenv("BENCH_SERVER"), BearerToken: os.Getenv("BENCH_TOKEN"), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAFile: os.Getenv("BENCH_CA")},
	}
	for _, each := range slots {
		version, typed := each.kind.GroupVersion(), config
		typed.GroupVersion, typed.APIPath = &version, "/apis"
		if version.Group == "" {
			typed.APIPath = "/api"
		}
		typed.ContentType = runtime.ContentTypeProtobuf
		typed.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
		each.client = must(rest.RESTClientFor(&typed))
		source := cache.NewListWatchFromClient(each.client, each.plural, "", fields.Everything())
		each.cached = inform(source, must(scheme.Scheme.New(each.kind)), cache.ResourceEventHandlerFuncs{
			UpdateFunc: func(_, o any) { enqueue(o) },
			DeleteFunc: enqueue,
		})
	}

	resource := schema.GroupVersionResource{Group: "bench.example.com", Version: "v1", Resource: "apps"}
	apps := must(dynamic.NewForConfig(&config)).Resource(resource)
	source := &cache.ListWatch{
		ListFunc:  func(o metav1.ListOptions) (runtime.Object, error) { return apps.List(ctx, o) },
		WatchFunc: func(o metav1.ListOptions) (watch.Interface, error) { return apps.Watch(ctx, o) },
	}
	cached := inform(source, &unstructured.Unstructured{}, cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue,
		UpdateFunc: func(before, after any) {
			if before.(object).GetGeneration() != after.(object).GetGeneration() {
				enqueue(after)
			}
		},
	})
	cache.WaitForCacheSync(ctx.Done(), synced...)

	for range workers {
		go func() {
			for {
				key, _ := queue.Get()
				if err := reconcile(apps, cached, key); err != nil {
					log.Println(key, err)
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		}()
	}
	select {}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
